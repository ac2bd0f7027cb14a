#include "infini_train/data/bpe.h"

#include <algorithm>
#include <functional>
#include <memory_resource>

#include "infini_train/data/parallel_map.h"

namespace infini_train::data {
namespace {

constexpr int32_t kNoSymbol = -1;

// A token in a doubly linked list.
struct BpeSymbol {
  int32_t id;
  int32_t previous;
  int32_t next;
  int32_t rank = HashIndex::kAbsent;  // Of its merge with the next.
};

// Sorts by `high`, then by `low`.
uint64_t PackPair(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

uint64_t HashWord(std::string_view word) { return std::hash<std::string_view>()(word); }

auto Joins(const std::vector<Bpe::Merge>& merges, int32_t left, int32_t right) {
  return [&merges, left, right](int32_t rank) {
    return merges[rank].left == left && merges[rank].right == right;
  };
}

auto Spells(const std::vector<std::string>& tokens, std::string_view word) {
  return [&tokens, word](int32_t id) { return tokens[id] == word; };
}

}  // namespace

Bpe::Bpe(const std::vector<std::string>& tokens, const std::vector<Merge>& merges, bool ignore_merges)
    : tokens_(tokens), merges_(merges), ranks_(merges.size()), whole_words_(tokens.size()) {
  byte_ids_.fill(kNoSymbol);
  for (int32_t id = 0; id < std::ssize(tokens); ++id) {
    if (tokens[id].size() == 1) byte_ids_[static_cast<uint8_t>(tokens[id][0])] = id;
  }
  for (int32_t rank = 0; const auto& [left, right, result] : merges)
    ranks_.Set(PackPair(left, right), Joins(merges, left, right), rank++);

  // The one id that a token's bytes merge into, which need not be its own.
  const auto merged_id = [&](const std::string& token) -> int64_t {
    std::vector<int64_t> ids;
    MergeBytes(token, ids);
    return ids.size() == 1 ? ids[0] : kNoSymbol;
  };
  const auto merged_ids = ignore_merges ? std::vector<int64_t>() : ParallelMap(tokens, merged_id);
  for (int32_t id = 0; id < std::ssize(tokens); ++id) {
    if (!tokens[id].empty() && (ignore_merges || merged_ids[id] == id))
      whole_words_.Set(HashWord(tokens[id]), Spells(tokens, tokens[id]), id);
  }
}

void Bpe::Encode(std::string_view word, std::vector<int64_t>& ids) const {
  const int32_t whole = whole_words_.Find(HashWord(word), Spells(tokens_, word));
  whole != HashIndex::kAbsent ? ids.push_back(whole) : MergeBytes(word, ids);
}

bool Bpe::has_every_byte() const { return std::ranges::count(byte_ids_, kNoSymbol) == 0; }

int32_t Bpe::RankOf(int32_t left, int32_t right) const {
  return ranks_.Find(PackPair(left, right), Joins(merges_, left, right));
}

void Bpe::MergeBytes(std::string_view word, std::vector<int64_t>& ids) const {
  std::array<std::byte, 8192> room;  // Only a very long word allocates.
  std::pmr::monotonic_buffer_resource memory(room.data(), room.size());
  std::pmr::vector<BpeSymbol> symbols(word.size(), &memory);
  int32_t end = 0;
  for (const uint8_t byte : word) {
    symbols[end] = {byte_ids_[byte], end - 1, end + 1};
    end += byte_ids_[byte] != kNoSymbol;
  }

  // A heap of (rank, position). Entries that an earlier merge made stale are skipped when they surface.
  std::pmr::vector<uint64_t> heap(&memory);
  heap.reserve(word.size());
  const auto offer = [&](int32_t left) {
    BpeSymbol& symbol = symbols[left];
    symbol.rank = symbol.next == end ? HashIndex::kAbsent : RankOf(symbol.id, symbols[symbol.next].id);
    if (symbol.rank == HashIndex::kAbsent) return;
    heap.push_back(PackPair(symbol.rank, left));
    std::ranges::push_heap(heap, std::greater());
  };
  for (int32_t left = 0; left < end; ++left) offer(left);
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater());
    const uint64_t entry = heap.back();
    heap.pop_back();
    const auto left = static_cast<int32_t>(entry);
    BpeSymbol& symbol = symbols[left];
    if (PackPair(symbol.rank, left) != entry) continue;

    BpeSymbol& absorbed = symbols[symbol.next];
    symbol.id = merges_[symbol.rank].result;
    symbol.next = absorbed.next;
    absorbed.rank = HashIndex::kAbsent;
    if (symbol.next != end) symbols[symbol.next].previous = left;
    if (symbol.previous >= 0) offer(symbol.previous);
    offer(left);
  }
  for (int32_t index = 0; index != end; index = symbols[index].next) ids.push_back(symbols[index].id);
}

}  // namespace infini_train::data
