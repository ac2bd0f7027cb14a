#include "infini_train/data/bpe.h"

#include <algorithm>

namespace infini_train::data {
namespace {

constexpr int32_t kNoSymbol = -1;

// A token in a doubly linked list. One that was merged into its left neighbour has the id kNoSymbol.
struct BpeSymbol {
  int32_t id;
  int32_t previous;
  int32_t next;
};

// Sorts by `high`, then by `low`.
uint64_t PackPair(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

}  // namespace

Bpe::Bpe(const std::vector<std::string>& tokens, const std::vector<Merge>& merges, bool ignore_merges) {
  byte_ids_.fill(kNoSymbol);
  for (int32_t id = 0; id < std::ssize(tokens); ++id) {
    if (tokens[id].size() == 1) byte_ids_[static_cast<uint8_t>(tokens[id][0])] = id;
  }
  merges_.reserve(merges.size());
  for (int32_t rank = 0; const Merge& merge : merges) {
    merges_[PackPair(merge.left, merge.right)] = {rank++, merge.result};
  }
  whole_words_.reserve(tokens.size());
  const auto merges_into_itself = [&](int32_t id) {
    std::vector<int64_t> ids;
    MergeBytes(tokens[id], ids);
    return ids.size() == 1 && ids[0] == id;
  };
  for (int32_t id = 0; id < std::ssize(tokens); ++id) {
    if (!tokens[id].empty() && (ignore_merges || merges_into_itself(id)))
      whole_words_.emplace(tokens[id], id);
  }
}

void Bpe::Encode(std::string_view word, std::vector<int64_t>& ids) const {
  if (const auto whole = whole_words_.find(word); whole != whole_words_.end()) {
    ids.push_back(whole->second);
  } else {
    MergeBytes(word, ids);
  }
}

bool Bpe::has_every_byte() const { return std::ranges::count(byte_ids_, kNoSymbol) == 0; }

void Bpe::MergeBytes(std::string_view word, std::vector<int64_t>& ids) const {
  std::vector<BpeSymbol> symbols;
  symbols.reserve(word.size());
  for (const uint8_t byte : word) {
    const auto index = static_cast<int32_t>(symbols.size());
    if (byte_ids_[byte] != kNoSymbol) symbols.push_back({byte_ids_[byte], index - 1, index + 1});
  }
  const auto end = static_cast<int32_t>(symbols.size());
  const auto merge_at = [&](int32_t left) -> const RankedMerge* {
    if (left < 0 || symbols[left].id == kNoSymbol || symbols[left].next == end) return nullptr;
    const auto found = merges_.find(PackPair(symbols[left].id, symbols[symbols[left].next].id));
    return found == merges_.end() ? nullptr : &found->second;
  };

  // A heap of (rank, position). Entries that an earlier merge made stale are skipped when they surface.
  std::vector<uint64_t> heap;
  heap.reserve(word.size());
  const auto offer = [&](int32_t left) {
    if (const RankedMerge* merge = merge_at(left)) {
      heap.push_back(PackPair(merge->rank, left));
      std::ranges::push_heap(heap, std::greater());
    }
  };
  for (int32_t left = 0; left < end; ++left) offer(left);
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater());
    const uint64_t entry = heap.back();
    heap.pop_back();
    const auto left = static_cast<int32_t>(entry);
    const RankedMerge* merge = merge_at(left);
    if (merge == nullptr || PackPair(merge->rank, left) != entry) continue;

    BpeSymbol& symbol = symbols[left];
    BpeSymbol& absorbed = symbols[symbol.next];
    symbol.id = merge->result;
    symbol.next = absorbed.next;
    absorbed.id = kNoSymbol;
    if (symbol.next != end) symbols[symbol.next].previous = left;
    offer(symbol.previous);
    offer(left);
  }
  for (int32_t index = 0; index != end; index = symbols[index].next) ids.push_back(symbols[index].id);
}

}  // namespace infini_train::data
