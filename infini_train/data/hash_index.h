#pragma once

#include <bit>
#include <cstdint>
#include <vector>

namespace infini_train::data {

// Finds the place of an item in a list that is kept elsewhere. It is one flat array, in which most searches
// read one cache line; the nodes of a std::unordered_map would take a third of a tokenizer's time.
class HashIndex {
 public:
  static constexpr int32_t kAbsent = -1;

  // With room for `count` items.
  explicit HashIndex(size_t count) : slots_(std::bit_ceil(2 * count + 1)) {}

  // `is_wanted(place)` tells apart items that have the same hash.
  template <typename Predicate>
  int32_t Find(uint64_t hash, const Predicate& is_wanted) const {
    return slots_[Probe(TagOf(hash), is_wanted)].place;
  }

  // Replaces the place of an equal item.
  template <typename Predicate>
  void Set(uint64_t hash, const Predicate& is_equal, int32_t place) {
    slots_[Probe(TagOf(hash), is_equal)] = {TagOf(hash), place};
  }

 private:
  struct Slot {
    uint32_t tag = 0;
    int32_t place = kAbsent;
  };

  // Mixes the bits, so that a key may serve as its own hash.
  static uint32_t TagOf(uint64_t hash) { return (hash ^ hash >> 23) * 0x9e3779b97f4a7c15 >> 32; }

  // The item's slot, or the empty one where it would go.
  template <typename Predicate>
  size_t Probe(uint32_t tag, const Predicate& is_wanted) const {
    for (size_t at = tag * slots_.size() >> 32;; at = (at + 1) & (slots_.size() - 1)) {
      const Slot slot = slots_[at];
      if (slot.place == kAbsent || (slot.tag == tag && is_wanted(slot.place))) return at;
    }
  }

  std::vector<Slot> slots_;
};

}  // namespace infini_train::data
