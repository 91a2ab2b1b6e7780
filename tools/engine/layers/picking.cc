#include "tools/engine/layers/picking.h"

#include <atomic>
#include <cstring>

#include "tools/engine/layers/numbers.h"
#include "tools/engine/layers/operands.h"

namespace graphpress {
namespace {

// Stops with false at an id that is not in the table. It is inlined, so that a constant size spares
// the call of memcpy.
[[gnu::always_inline]] inline bool CopyPicked(const char* table, uint64_t rows, size_t row_bytes,
                                              const int64_t* ids, int count, char* to) {
  for (int i = 0; i < count; ++i, to += row_bytes) {
    if (uint64_t(ids[i]) >= rows) return false;
    std::memcpy(to, table + ids[i] * row_bytes, row_bytes);
  }
  return true;
}

// For the output's rows [next, end).
bool PickSome(const Picking& picking, const Tensor& input, const Tensor& ids, int64_t next,
              int64_t end, char* output) {
  constexpr int64_t kChunk = 256;
  const auto [tables, rows, bytes, picks, tables_per_list] = picking;
  for (int64_t count, chunk[kChunk]; next < end; next += count) {
    const int64_t table = next / picks, pick = next % picks;
    count = std::min({end - next, picks - pick, kChunk});
    LoadIntegers(ids, table / tables_per_list * picks + pick, count, chunk);
    const char* from = input.As<char>() + table * rows * bytes;
    char* to = output + next * bytes;
    const bool are_valid = bytes == sizeof(float)
                               ? CopyPicked(from, rows, sizeof(float), chunk, count, to)
                               : CopyPicked(from, rows, bytes, chunk, count, to);
    if (!are_valid) return false;
  }
  return true;
}

}  // namespace

void PickRows(const Workers& workers, const Picking& picking, const Tensor& input,
              const Tensor& ids, const Tensor& output) {
  // A task may not throw, so ids of another type are refused before, and bad ones after.
  LoadIntegers(ids, 0, 0, nullptr);
  std::atomic<bool> has_bad_id = false;
  ForEachRange(workers, picking.tables * picking.picks, DivideUp(picking.row_bytes, sizeof(float)),
               [&](int64_t first, int64_t end, uint8_t*) {
                 if (!PickSome(picking, input, ids, first, end, output.As<char>()))
                   has_bad_id = true;
               });
  if (has_bad_id) CheckIds(ids, picking.rows);
}

}  // namespace graphpress
