// The engine allocates nothing in a steady call, and holds little but weights and live tensors.

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <iostream>
#include <random>

#include "tests/engine/graph_writer.h"
#include "tools/engine/program.h"
#include "tools/engine/schedule/arena.h"
#include "tools/kernels/cpu.h"
#include "tools/kernels/dispatch.h"

namespace {

std::atomic<int64_t> allocations = 0, held_bytes = 0;

// The size is kept just before the memory.
void* Allocate(size_t bytes, size_t alignment) {
  void* block;
  if (posix_memalign(&block, alignment, alignment + bytes)) throw std::bad_alloc();
  ++allocations, held_bytes += bytes;
  size_t* memory = static_cast<size_t*>(block) + alignment / sizeof(size_t);
  memory[-1] = bytes;
  return memory;
}

__attribute__((noinline)) void Free(void* memory, size_t alignment) {
  if (!memory) return;
  held_bytes -= static_cast<size_t*>(memory)[-1];
  std::free(static_cast<char*>(memory) - alignment);
}

}  // namespace

void* operator new(size_t bytes) { return Allocate(bytes, 16); }
void* operator new(size_t bytes, const std::nothrow_t&) noexcept { return Allocate(bytes, 16); }
void* operator new(size_t bytes, std::align_val_t to) { return Allocate(bytes, size_t(to)); }
void operator delete(void* memory) noexcept { Free(memory, 16); }
void operator delete(void* memory, size_t) noexcept { Free(memory, 16); }
void operator delete(void* memory, std::align_val_t to) noexcept { Free(memory, size_t(to)); }

namespace graphpress {
namespace {

int failures = 0;

void ExpectAtMost(const char* what, int64_t value, int64_t most) {
  std::cout << what << ": " << value << (value <= most ? " <= " : " EXCEEDS ") << most << "\n";
  failures += value > most;
}

struct GraphBuilder : GraphWriter {
  static std::string Window(int stride) {
    return Ints("strides", {1, stride, stride, 1}) + Text("padding", "SAME");
  }

  std::string Weighted(const char* op, const std::string& input, const Shape& filter, int outputs,
                       int stride = 1) {
    weight_bytes += ElementCount(filter);
    return Add(op,
               {input, Ones(2), Ones(2), Filled<int8_t>(DataType::kInt8, filter, 1), Ones(outputs),
                Ones(outputs)},
               Window(stride) + Int("groups", 1));
  }

  int64_t weight_bytes = 0;
};

// Every kind of layer. At most, two tensors of kChannels at the input's size are live.
constexpr int kSize = 160, kChannels = 128;
std::string BuildNetwork(GraphBuilder& graph) {
  const auto convolve = [&](const std::string& x, int size, int inputs, int outputs, int stride) {
    return graph.Weighted("Int8Conv2D", x, {size, size, inputs, outputs}, outputs, stride);
  };
  std::string x =
      graph.Add("Int8Quantize", {"images", graph.Ones(2), graph.Ones(3), graph.Ones(3)});
  x = convolve(x, 3, 3, kChannels, 1);
  x = graph.Weighted("Int8DepthwiseConv2D", x, {3, 3, kChannels, 1}, kChannels);
  x = convolve(x, 1, kChannels, 32, 1);
  const std::string unit = graph.Ones(2), pool = Ints("ksize", {1, 3, 3, 1}) + graph.Window(2);
  x = graph.Add("Int8Add", {convolve(x, 3, 32, 32, 1), unit, x, unit, unit});
  x = graph.Add("Int8Pad", {x, unit}, Ints("paddings", {0, 0, 1, 1, 1, 1, 0, 0}));
  x = graph.Add("Int8Concat",
                {graph.Add("Int8MaxPool", {x}, pool),
                 graph.Add("Int8AvgPool", {x, unit, unit}, pool), unit, unit, unit},
                Int("axis", 3));
  x = convolve(graph.Add("Int8Mul", {x, unit, x, unit, unit}), 1, 64, 512, 8);
  x = graph.Add("Int8Mean", {x, unit, unit}, Ints("axes", {1, 2}) + Bool("keep_dims", false));
  x = graph.Weighted("Int8MatMul", x, {512, 8192}, 8192);
  x = graph.Add("Int8Reshape", {x, graph.Filled<int32_t>(DataType::kInt32, {1}, -1)});
  return graph.Add("Int8Dequantize", {x, graph.Add("Int8FindQuantization", {"statistics"})});
}

void TestNetwork(int batch, int threads) {
  std::cout << "batch " << batch << ", " << threads << " threads\n";
  GraphBuilder graph;
  graph.inputs = {"images", "statistics"};
  const std::string region = graph.RegionNode({BuildNetwork(graph)});
  std::vector<float> images(batch * kSize * kSize * 3, 1), results(batch * 8192);
  const std::vector<Tensor> feeds = {{DataType::kFloat, {batch, kSize, kSize, 3}, images.data()},
                                     {DataType::kFloat, {3}, images.data()}};
  const Call call = {feeds, [&](int, const Tensor&) { return results.data(); }, threads};

  const int64_t before = held_bytes;
  const std::unique_ptr<Program> program =
      Program::FromRegion(Region(Node(region)), {}, SelectedKernels());
  const int64_t loaded = held_bytes;
  program->Run(call);
  ExpectAtMost("bytes of the network", loaded - before, graph.weight_bytes * 1.1);
  // Whatever the batch, since large tensors are made an image at a time.
  const int64_t live_bytes = 2 * kSize * kSize * kChannels;
  ExpectAtMost("bytes of the schedule", held_bytes - loaded,
               live_bytes * 1.2 + threads * SecondLevelCacheBytes() / 2);

  const int64_t first_calls = allocations;
  for (int i = 0; i < 2; ++i) program->Run(call);
  ExpectAtMost("allocations in steady calls", allocations - first_calls, 0);
}

// Chains with skip connections, of tensors of all sizes.
void TestArena(int threads, double most_of_live_bytes) {
  std::mt19937 generator(1);
  int64_t overlaps = 0, total_bytes = 0, total_live_bytes = 0;
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Lifetime> tensors;
    std::vector<size_t> live(64);
    for (int step = 0; step < 50; ++step) {
      const int last = step + 1 + (generator() % 4 ? 0 : generator() % 8);
      tensors.push_back({size_t{10000} * (1 + generator() % 8) << generator() % 3, step, last});
      for (int i = step; i <= last; ++i) live[i] += tensors.back().bytes;
    }
    const ArenaLayout layout(tensors, threads);
    for (size_t a = 0; a < tensors.size(); ++a) {
      const auto end = [&](size_t i) {
        return layout.offsets[i] + tensors[i].bytes + kOverreadBytes;
      };
      overlaps += end(a) > layout.bytes;
      for (size_t b = 0; b < a; ++b) {
        overlaps += tensors[b].last_layer >= tensors[a].first_layer && layout.offsets[a] < end(b) &&
                    layout.offsets[b] < end(a);
      }
    }
    total_bytes += layout.bytes;
    total_live_bytes += *std::max_element(live.begin(), live.end());
  }
  ExpectAtMost("live tensors that overlap", overlaps, 0);
  ExpectAtMost("bytes of all arenas", total_bytes, total_live_bytes * most_of_live_bytes);
}

// Along a chain of layers, each of two threads keeps writing its own part of the arena.
void TestCenters() {
  std::vector<Lifetime> tensors;
  for (int step = 0; step < 20; ++step) {
    tensors.push_back({size_t{100000} * (1 + step * 7 % 11), step, step + 1});
  }
  const ArenaLayout layout(tensors, 2);
  const auto center = [&](size_t i) { return int64_t(layout.offsets[i] + tensors[i].bytes / 2); };
  int64_t most = 0;
  for (size_t a = 0; a < tensors.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      const int64_t distance = std::abs(center(a) - center(b));
      if (2 * distance < int64_t(tensors[a].bytes + tensors[b].bytes))
        most = std::max(most, distance);
    }
  }
  ExpectAtMost("bytes between the centers of tensors that overlap", most, 2 * kCacheLineBytes);
}

}  // namespace
}  // namespace graphpress

int main() {
  graphpress::TestNetwork(1, 1);
  graphpress::TestNetwork(1, 3);
  graphpress::TestNetwork(4, 2);
  graphpress::TestArena(1, 1.1);
  graphpress::TestArena(2, 1.15);
  graphpress::TestCenters();
  return graphpress::failures != 0;
}
