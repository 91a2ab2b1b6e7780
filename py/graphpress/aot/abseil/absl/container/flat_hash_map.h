// XLA's runtime fills two small maps, and never looks into them while a graph runs.

#ifndef GRAPHPRESS_AOT_ABSL_CONTAINER_FLAT_HASH_MAP_H_
#define GRAPHPRESS_AOT_ABSL_CONTAINER_FLAT_HASH_MAP_H_

#include <unordered_map>

namespace absl {

template <typename Key, typename Value>
using flat_hash_map = std::unordered_map<Key, Value>;

}  // namespace absl

#endif  // GRAPHPRESS_AOT_ABSL_CONTAINER_FLAT_HASH_MAP_H_
