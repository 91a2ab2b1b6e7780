// Protobuf's wire format. The engine runs where there is no protobuf library, and inside
// TensorFlow, whose copy changes with each release.

#ifndef GRAPHPRESS_TOOLS_GRAPHDEF_WIRE_H_
#define GRAPHPRESS_TOOLS_GRAPHDEF_WIRE_H_

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace graphpress {

struct Malformed : std::runtime_error {
  using runtime_error::runtime_error;
};

// A view of a serialized message. As in protobuf, an absent field reads as zero or empty.
class Message {
 public:
  Message() = default;
  explicit Message(std::string_view bytes);  // May throw Malformed.

  bool Has(int field) const { return Last(field) != nullptr; }
  int64_t Int(int field) const;
  float Float(int field) const;
  std::string_view Bytes(int field) const;
  Message Child(int field) const { return Message(Bytes(field)); }

  std::vector<int64_t> Ints(int field) const;
  std::vector<float> Floats(int field) const;
  std::vector<std::string_view> AllBytes(int field) const;
  std::vector<Message> Children(int field) const;

 private:
  struct Field {
    uint64_t number;
    bool is_varint;
    uint64_t varint;
    std::string_view bytes;
  };
  const Field* Last(int field) const;

  std::vector<Field> fields_;
};

// Each gives one serialized field; a message is their concatenation.
std::string IntField(int field, int64_t value);
std::string FloatField(int field, float value);
std::string DoubleField(int field, double value);
std::string BytesField(int field, std::string_view value);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_GRAPHDEF_WIRE_H_
