#include "tools/graphdef/wire.h"

#include <cstring>

#include "tools/graphdef/error.h"

namespace graphpress {
namespace {

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// A field can take two bytes of a file, and twenty times that once it is read.
constexpr size_t kMaxFields = 16'000'000;

std::string_view Take(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) throw Malformed("the protocol buffer is cut short");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

uint64_t TakeVarint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint8_t byte = Take(bytes, 1)[0];
    value |= uint64_t{byte & 0x7fu} << shift;
    if (byte < 0x80) return value;
  }
  throw Malformed("the protocol buffer is malformed");
}

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

}  // namespace

Message::Message(std::string_view bytes) {
  while (!bytes.empty()) {
    const uint64_t tag = TakeVarint(bytes);
    Field field = {tag >> 3, (tag & 7) == kVarint, 0, {}};
    switch (tag & 7) {
      case kVarint:
        field.varint = TakeVarint(bytes);
        break;
      case kFixed64:
        field.bytes = Take(bytes, 8);
        break;
      case kDelimited:
        field.bytes = Take(bytes, TakeVarint(bytes));
        break;
      case kFixed32:
        field.bytes = Take(bytes, 4);
        break;
      default:
        throw Malformed("the protocol buffer is malformed");
    }
    Require(fields_.size() < kMaxFields, "a message has over ", kMaxFields, " fields");
    fields_.push_back(field);
  }
}

const Message::Field* Message::Last(int field) const {
  for (auto found = fields_.rbegin(); found != fields_.rend(); ++found) {
    if (found->number == static_cast<uint64_t>(field)) return &*found;
  }
  return nullptr;
}

int64_t Message::Int(int field) const { return Has(field) ? Last(field)->varint : 0; }

float Message::Float(int field) const {
  float value = 0;
  if (Bytes(field).size() == sizeof value) std::memcpy(&value, Bytes(field).data(), sizeof value);
  return value;
}

std::string_view Message::Bytes(int field) const {
  return Has(field) ? Last(field)->bytes : std::string_view();
}

std::vector<int64_t> Message::Ints(int field) const {
  std::vector<int64_t> values;
  for (const Field& found : fields_) {
    if (found.number != static_cast<uint64_t>(field)) continue;
    if (found.is_varint) values.push_back(found.varint);
    for (std::string_view packed = found.bytes; !packed.empty();) {
      values.push_back(TakeVarint(packed));
    }
  }
  return values;
}

std::vector<float> Message::Floats(int field) const {
  std::vector<float> values;
  for (std::string_view packed : AllBytes(field)) {
    for (; packed.size() >= sizeof(float); packed.remove_prefix(sizeof(float))) {
      std::memcpy(&values.emplace_back(), packed.data(), sizeof(float));
    }
  }
  return values;
}

std::vector<std::string_view> Message::AllBytes(int field) const {
  std::vector<std::string_view> values;
  for (const Field& found : fields_) {
    if (found.number == static_cast<uint64_t>(field)) values.push_back(found.bytes);
  }
  return values;
}

std::vector<Message> Message::Children(int field) const {
  std::vector<Message> children;
  for (std::string_view bytes : AllBytes(field)) children.emplace_back(bytes);
  return children;
}

std::string IntField(int field, int64_t value) {
  return Varint(field << 3 | kVarint) + Varint(value);
}

std::string FloatField(int field, float value) {
  return Varint(field << 3 | kFixed32).append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string DoubleField(int field, double value) {
  return Varint(field << 3 | kFixed64).append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string BytesField(int field, std::string_view value) {
  return (Varint(field << 3 | kDelimited) + Varint(value.size())).append(value);
}

}  // namespace graphpress
