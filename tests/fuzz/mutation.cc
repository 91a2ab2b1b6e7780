#include "tests/fuzz/mutation.h"

#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "tests/engine/graph_writer.h"
#include "tools/engine/layers/layer.h"

namespace graphpress {
namespace {

// What a field holds, in TensorFlow's schema.
enum class Kind {
  kGraph,
  kNode,
  kEntry,
  kAttribute,
  kList,
  kTensor,
  kShape,
  kDim,  // Messages.
  kName,
  kOp,
  kKey,
  kText,
  kInt,
  kInts,
  kFloat,
  kFloats,
  kContent
};

const std::map<Kind, std::map<int, Kind>> kSchema = {
    {Kind::kGraph, {{1, Kind::kNode}}},
    {Kind::kNode, {{1, Kind::kName}, {2, Kind::kOp}, {3, Kind::kName}, {5, Kind::kEntry}}},
    {Kind::kEntry, {{1, Kind::kKey}, {2, Kind::kAttribute}}},
    {Kind::kAttribute,
     {{1, Kind::kList},
      {2, Kind::kText},
      {3, Kind::kInt},
      {4, Kind::kFloat},
      {5, Kind::kInt},
      {6, Kind::kInt},
      {7, Kind::kShape},
      {8, Kind::kTensor}}},
    {Kind::kList, {{2, Kind::kName}, {3, Kind::kInts}, {4, Kind::kFloats}}},
    {Kind::kTensor,
     {{1, Kind::kInt},
      {2, Kind::kShape},
      {4, Kind::kContent},
      {5, Kind::kFloats},
      {7, Kind::kInts},
      {10, Kind::kInts}}},
    {Kind::kShape, {{2, Kind::kDim}, {3, Kind::kInt}}},
    {Kind::kDim, {{1, Kind::kInt}}}};

struct Field {
  int number;
  Kind kind;
  int64_t integer = 0;
  std::string bytes = {};
  std::vector<Field> children = {};
};

std::vector<Field> Parse(Kind kind, std::string_view bytes, int depth = 0) {
  Require(depth < 12, "it is too deep");
  const Message message(bytes);
  std::vector<Field> fields;
  for (auto [number, child] : kSchema.at(kind)) {
    if (child == Kind::kInt || child == Kind::kInts) {
      for (int64_t value : message.Ints(number)) fields.push_back({number, Kind::kInt, value});
      continue;
    }
    for (std::string_view value : message.AllBytes(number)) {
      if (child == Kind::kText && value.size() > 20) child = Kind::kGraph;  // A region's.
      Field& field = fields.emplace_back(Field{number, child});
      kSchema.count(child) ? void(field.children = Parse(child, value, depth + 1))
                           : void(field.bytes = value);
    }
  }
  // A size of 0 is written as no field.
  if (kind == Kind::kDim && fields.empty()) fields.push_back({1, Kind::kInt});
  return fields;
}

std::string Serialize(const std::vector<Field>& fields) {
  std::string bytes;
  for (const Field& field : fields) {
    bytes += field.kind == Kind::kInt
                 ? IntField(field.number, field.integer)
                 : BytesField(field.number, field.bytes + Serialize(field.children));
  }
  return bytes;
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  std::string Mutate(std::string_view graph_def, std::string_view other) {
    Field root = {0, Kind::kGraph, 0, "", Parse(Kind::kGraph, graph_def)};
    Field donor = {0, Kind::kGraph, 0, "", Parse(Kind::kGraph, other)};
    for (int changes = 1 + Below(2) * Below(4); changes--;) {
      Places places, offers;
      Collect(root, places), Collect(Below(2) ? root : donor, offers);
      if (!places.empty()) Change(places, offers);
    }
    if (Below(16)) FitContents(root);
    return Serialize(root.children);
  }

  std::string Damage(std::string bytes) {
    if (bytes.empty() || !Below(4)) return bytes.substr(0, Below(bytes.size() + 1));
    bytes[Below(bytes.size())] = Below(256);
    return bytes;
  }

  size_t Below(size_t limit) { return random_() % limit; }

 private:
  struct Place {
    Field *parent, *field;
  };
  using Places = std::map<Kind, std::vector<Place>>;

  template <typename T>
  T OneOf(std::initializer_list<T> options) {
    return options.begin()[Below(options.size())];
  }

  static void Collect(Field& parent, Places& places) {
    for (Field& field : parent.children) {
      places[field.kind].push_back({&parent, &field});
      Collect(field, places);
    }
  }

  int64_t Number(int64_t old) {
    if (Below(2)) return Below(2) ? uint64_t(old) + Below(5) - 2 : Below(Below(2) ? 5 : 70);
    const int64_t edge = OneOf<int64_t>({0, 1, 255, 1000, 46341, 65536, 1 << 20, kMaxElements / 4,
                                         kMaxElements / 2, kMaxElements - 20, kMaxElements,
                                         INT32_MAX, int64_t{1} << 32, int64_t{1} << 62, INT64_MAX});
    return (uint64_t(edge) + OneOf({0, 0, -1, 1})) * OneOf({1, 1, 1, -1});
  }

  template <typename T, typename Make>
  void SetElement(std::string& bytes, const Make& make) {
    T value;
    if (bytes.size() < sizeof value) bytes.resize(sizeof value);
    char* place = &bytes[Below(bytes.size() / sizeof value) * sizeof value];
    std::memcpy(&value, place, sizeof value);
    value = make(value);
    std::memcpy(place, &value, sizeof value);
  }

  void SetFloat(std::string& bytes) {
    SetElement<float>(bytes, [&](float old) {
      return OneOf({-old, 2 * old, 0.f, -0.f, 1.f, 255.f, 256.f, 1e-45f, 2e-38f, 1e-20f, 1e20f,
                    3e38f, NAN, INFINITY, -INFINITY});
    });
  }

  void Change(Places& places, Places& offers) {
    const Kind kind = Below(2) ? OneOf({Kind::kInt, Kind::kInt, Kind::kContent})
                               : std::next(places.begin(), Below(places.size()))->first;
    if (!places.count(kind)) return;
    const auto [parent, field] = places[kind][Below(places[kind].size())];
    std::vector<Field>& siblings = parent->children;
    const auto place = siblings.begin() + (field - siblings.data());
    const bool is_number = kind >= Kind::kInt;
    if (!is_number || !Below(8)) {
      const std::vector<Place>& like = offers.count(kind) ? offers[kind] : places[kind];
      Field offer = *like[Below(like.size())].field;
      offer.number = field->number;
      switch (Below(kind == Kind::kOp || kind == Kind::kText ? 6 : 4)) {
        case 0:
          return void(siblings.erase(place));
        case 1:
          return void(siblings.insert(place + Below(2), offer));
        case 2:
        case 3:
          return void(*field = offer);
        default:
          field->bytes = kind == Kind::kOp ? LayerTypes()[Below(LayerTypes().size())].op
                                           : OneOf({"SAME", "VALID", "EXPLICIT", "RELU6", "GELU"});
      }
    } else if (kind == Kind::kInt) {
      // A size mostly has to change wherever it stands.
      const int64_t old = field->integer, next = field->integer = Number(old);
      if (parent->kind != Kind::kDim || Below(2)) return;
      for (const Place& each : places[kind]) {
        if (each.parent->kind == Kind::kDim && each.field->integer == old)
          each.field->integer = next;
      }
    } else if (kind != Kind::kContent || parent->children[0].integer == int(DataType::kFloat)) {
      SetFloat(field->bytes);
    } else if (parent->children[0].integer == int(DataType::kInt64)) {
      SetElement<int64_t>(field->bytes, [&](int64_t old) { return Number(old); });
    } else {
      SetElement<int32_t>(field->bytes, [&](int32_t old) { return Number(old); });
    }
  }

  // Repeats or cuts each tensor's bytes to the length that its shape now asks for.
  static void FitContents(Field& parent) {
    for (Field& field : parent.children) {
      FitContents(field);
      if (field.kind != Kind::kContent || field.bytes.empty()) continue;
      double bytes = 1;
      for (const Field& part : parent.children) {
        if (part.number == 1 && IsStorable(part.integer))
          bytes *= ElementBytes(StorageType(part.integer));
        for (const Field& size : part.children)
          bytes *= size.children.empty() ? 1 : size.children[0].integer;
      }
      if (!(bytes >= 0 && bytes <= 20000)) continue;
      while (field.bytes.size() < bytes) field.bytes += field.bytes;
      field.bytes.resize(bytes);
    }
  }

  std::mt19937 random_;
};

}  // namespace

std::string Mutated(std::string_view graph_def, std::string_view other, unsigned seed) {
  Mutator mutator(seed);
  try {
    if (mutator.Below(20)) return mutator.Mutate(graph_def, other);
  } catch (const std::runtime_error&) {
    // Earlier damage has left no message to change.
  }
  return mutator.Damage(std::string(graph_def));
}

}  // namespace graphpress
