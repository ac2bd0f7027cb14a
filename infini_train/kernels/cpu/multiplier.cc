#include "infini_train/kernels/cpu/multiplier.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "infini_train/kernels/cpu/wide.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace infini_train::kernels::cpu {
namespace {

constexpr int64_t kStep = Strips::kDepthStep;

// Asks for the upcoming lines a few at a time, so that no request has to wait for a free slot.
class Prefetcher {
 public:
  Prefetcher(std::span<const void* const> lines, int64_t steps)
      : next_(lines.data()), end_(next_ + lines.size()), per_step_(CeilDiv(std::ssize(lines), steps)) {}

  void Step() {
    for (const auto* stop = next_ + std::min(per_step_, end_ - next_); next_ != stop; ++next_)
      PrefetchLine(*next_);
  }

 private:
  const void* const* next_;
  const void* const* end_;
  int64_t per_step_;
};

template <typename Word, typename Sum>
struct Tile {
  Sum* sums;
  int64_t sums_stride;
  const Word* left;
  int64_t left_stride;
  const Word* right;
  int64_t steps;
  bool accumulate;
};

// A row of tiles shares its left factor, which stays in the first-level cache.
template <typename Unit>
[[gnu::always_inline]] inline void MultiplyTiles(const StripProduct& product) {
  using Word = typename Unit::Word;
  using Sum = typename Unit::Sum;
  const auto& [sums, left, right, accumulate, upcoming] = product;
  const int64_t steps = left.padded_columns() / kStep;
  const int64_t strips = CeilDiv(right.columns, Unit::kColumns);
  Prefetcher prefetcher(upcoming, CeilDiv(left.rows, Unit::kRows) * strips * steps);
  for (int64_t row = 0; row < left.rows; row += Unit::kRows) {
    for (int64_t strip = 0; strip < strips; ++strip) {
      const Tile<Word, Sum> tile = {sums.Row<Sum>(row) + strip * Unit::kColumns,
                                    sums.row_stride,
                                    static_cast<const Word*>(left.data.data) + row * kStep,
                                    left.stride,
                                    static_cast<const Word*>(right.data.data) + strip * right.stride,
                                    steps,
                                    accumulate};
      Unit::Multiply(tile, left.rows - row, prefetcher);
    }
  }
}

// Tiles that fill three quarters of the vector registers. `Math` multiplies a word by a vector.
template <typename Math, int kBytes, int kVectors>
struct VectorUnit {
  using Word = typename Math::Word;
  using Sum = typename Math::Sum;
  // NOLINTBEGIN(modernize-use-using): GCC drops the attribute from an alias of a dependent type.
  typedef Word Words __attribute__((vector_size(kBytes), may_alias));
  typedef Sum Sums __attribute__((vector_size(kBytes), may_alias));
  // NOLINTEND(modernize-use-using)
  static constexpr int64_t kRows = 6;
  static constexpr int64_t kColumns = kVectors * kBytes / sizeof(Word);

  [[gnu::always_inline]] static void Multiply(const Tile<Word, Sum>& tile, int64_t rows,
                                              Prefetcher& prefetcher) {
    if (rows > 4) return MultiplyRows<kRows>(tile, prefetcher);
    rows > 2 ? MultiplyRows<4>(tile, prefetcher) : MultiplyRows<2>(tile, prefetcher);
  }

  template <int kCount>
  [[gnu::always_inline]] static void MultiplyRows(const Tile<Word, Sum>& tile, Prefetcher& prefetcher) {
    constexpr int kPerLine = kCacheLine / kBytes, kAhead = 16;
    const auto place = [&](int i) {
      return reinterpret_cast<Sums*>(tile.sums + i / kVectors * tile.sums_stride) + i % kVectors;
    };
    Sums sums[kCount * kVectors] = {};
    for (int i = 0; i < kCount * kVectors; i += kPerLine) __builtin_prefetch(place(i));
    const auto* right = reinterpret_cast<const Words*>(tile.right);
    for (int64_t step = 0; step < tile.steps; ++step) {
      prefetcher.Step();
      const Word* left = tile.left + step * tile.left_stride;
#pragma GCC unroll 4
      for (int k = 0; k < kStep; ++k, right += kVectors) {
        for (int i = 0; i < kVectors; i += kPerLine) __builtin_prefetch(right + kAhead + i);
#pragma GCC unroll 24
        for (int i = 0; i < kCount * kVectors; ++i)
          Math::Add(sums[i], left[i / kVectors * kStep + k], right[i % kVectors]);
      }
    }
#pragma GCC unroll 24
    for (int i = 0; i < kCount * kVectors; ++i) *place(i) = tile.accumulate ? *place(i) + sums[i] : sums[i];
  }
};

template <typename T>
struct PlainMath {
  using Word = T;
  using Sum = T;
  [[gnu::always_inline]] static void Add(auto& sum, Word a, const auto& b) { sum += a * b; }
};

template <typename T>
using BaselineUnit = VectorUnit<PlainMath<T>, 32, 2>;

template <typename T>
void MultiplyBaseline(const StripProduct& product) {
  MultiplyTiles<BaselineUnit<T>>(product);
}

#ifdef __x86_64__
struct Avx512Math {
  using Word = float;
  using Sum = float;
  [[gnu::target(INFINI_AVX512)]] static void Add(auto& sum, Word a, const auto& b) {
    sum = _mm512_fmadd_ps(_mm512_set1_ps(a), b, sum);
  }
};
using Avx512Unit = VectorUnit<Avx512Math, 64, 4>;

[[gnu::target(INFINI_AVX512), gnu::flatten]] void MultiplyAvx512(const StripProduct& product) {
  MultiplyTiles<Avx512Unit>(product);
}

struct PairMath {
  using Word = uint32_t;
  using Sum = float;
  [[gnu::target(INFINI_AVX512 ",avx512bf16")]] static void Add(auto& sum, Word a, const auto& b) {
    sum = _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(_mm512_set1_epi32(a)),
                           reinterpret_cast<__m512bh>(b));
  }
};
using PairUnit = VectorUnit<PairMath, 64, 4>;

[[gnu::target(INFINI_AVX512 ",avx512bf16"), gnu::flatten]] void MultiplyPairs(const StripProduct& product) {
  MultiplyTiles<PairUnit>(product);
}

// Intel's matrix unit has eight registers of 16 by 16 words: here four of sums, and two of each factor.
struct AmxUnit {
  using Word = uint32_t;
  using Sum = float;
  static constexpr int64_t kHalf = 16;
  static constexpr int64_t kRows = 2 * kHalf;
  static constexpr int64_t kColumns = 2 * kHalf;

  struct alignas(64) Configuration {
    uint8_t palette[16] = {1};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  };

  // Linux grants the registers only on request, and only where there are any.
  static bool Request() {
    constexpr int kRequestPermission = 0x1023, kTileData = 18;
    return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  }

  [[gnu::target("amx-tile,amx-bf16")]] static void Multiply(const Tile<Word, Sum>& tile, int64_t /*rows*/,
                                                            Prefetcher& prefetcher) {
    constexpr int64_t kLeftBytes = kStep * sizeof(Word), kRightBytes = kColumns * sizeof(Word);
    const int64_t sums_bytes = tile.sums_stride * sizeof(Sum);
    Sum* const upper = tile.sums;
    Sum* const lower = upper + kHalf * tile.sums_stride;
    if (tile.accumulate) {
      _tile_loadd(0, upper, sums_bytes);
      _tile_loadd(1, upper + kHalf, sums_bytes);
      _tile_loadd(2, lower, sums_bytes);
      _tile_loadd(3, lower + kHalf, sums_bytes);
    } else {
      _tile_zero(0);
      _tile_zero(1);
      _tile_zero(2);
      _tile_zero(3);
    }
    for (int64_t step = 0; step < tile.steps; ++step) {
      const Word* left = tile.left + step * tile.left_stride;
      const Word* right = tile.right + step * kStep * kColumns;
      _tile_loadd(4, left, kLeftBytes);
      _tile_stream_loadd(6, right, kRightBytes);
      _tile_dpbf16ps(0, 4, 6);
      // A register cannot load ahead while it is in use, so the cache must.
#pragma GCC unroll 32
      for (int i = 0; i < kColumns; ++i) __builtin_prefetch(right + (2 * kColumns + i) * kStep);
      _tile_stream_loadd(7, right + kHalf, kRightBytes);
      _tile_dpbf16ps(1, 4, 7);
      _tile_loadd(5, left + kHalf * kStep, kLeftBytes);
      _tile_dpbf16ps(2, 5, 6);
      _tile_dpbf16ps(3, 5, 7);
      prefetcher.Step();
    }
    _tile_stored(0, upper, sums_bytes);
    _tile_stored(1, upper + kHalf, sums_bytes);
    _tile_stored(2, lower, sums_bytes);
    _tile_stored(3, lower + kHalf, sums_bytes);
  }
};

[[gnu::target("amx-tile,amx-bf16"), gnu::flatten]] void MultiplyAmx(const StripProduct& product) {
  static constexpr AmxUnit::Configuration kConfiguration;
  _tile_loadconfig(&kConfiguration);
  MultiplyTiles<AmxUnit>(product);
  _tile_release();
}
#endif

// The blocks take about half the second-level cache of the processors that have each unit.
std::vector<Multiplier> FindMultipliers() {
  std::vector<Multiplier> found;
  const auto add = [&]<typename Unit>(Unit, std::string_view name, DType dtype, auto multiply,
                                      int64_t block_depth, int64_t block_columns, int64_t fill_cost) {
    found.push_back(
        {name, dtype, multiply, Unit::kRows, Unit::kColumns, block_depth, block_columns, fill_cost});
  };
#ifdef __x86_64__
  if (AmxUnit::Request()) add(AmxUnit(), "amx", DType::kBFloat16, MultiplyAmx, 512, 384, 64);
  if (__builtin_cpu_supports("avx512bf16"))
    add(PairUnit(), "avx512_bf16", DType::kBFloat16, MultiplyPairs, 384, 384, 16);
  if (HasAvx512()) add(Avx512Unit(), "avx512", DType::kFloat32, MultiplyAvx512, 256, 512, 16);
#endif
  add(BaselineUnit<float>(), "float32", DType::kFloat32, MultiplyBaseline<float>, 256, 256, 12);
  add(BaselineUnit<double>(), "float64", DType::kFloat64, MultiplyBaseline<double>, 256, 128, 12);
  return found;
}

Strips WithRoom(Scratch& scratch, Strips strips) {
  // Strips that are a multiple of 4 KiB apart would compete for the same sets of the cache.
  strips.stride = strips.padded_rows() * strips.width;
  if (strips.stride % 1024 == 0) strips.stride += 128;
  const DType dtype = strips.data.dtype;
  const int64_t words = strips.padded_columns() / strips.width * strips.stride;
  strips.data = scratch.New(words * Strips::ValuesPerWord(dtype), dtype);
  return strips;
}

}  // namespace

std::span<const Multiplier> Multiplier::All() {
  static const std::vector<Multiplier> all = FindMultipliers();
  return all;
}

const Multiplier& Multiplier::For(DType dtype) {
  // A product of 16-bit values is exact in float32, so widening them gives the same sums.
  return *std::ranges::find_if(All(), [&](const Multiplier& candidate) {
    return candidate.dtype == dtype || candidate.dtype == Widen(dtype);
  });
}

Strips Multiplier::NewLeft(Scratch& scratch, int64_t rows, int64_t depth) const {
  return WithRoom(scratch, {{nullptr, dtype}, true, rows, depth, tile_rows % 8 == 0 ? tile_rows : 8, kStep});
}

Strips Multiplier::NewRight(Scratch& scratch, int64_t depth, int64_t columns) const {
  return WithRoom(scratch, {{nullptr, dtype}, false, depth, columns, kStep, tile_columns});
}

Matrix Multiplier::NewSums(Scratch& scratch, int64_t rows, int64_t columns) const {
  // An odd number of cache lines, for the same reason.
  const int64_t stride = RoundUp(columns, std::max(tile_columns, kPadding)) + kPadding / 2;
  return {scratch.New(RoundUp(rows, kPadding) * stride, Widen(dtype)), rows, columns, stride};
}

}  // namespace infini_train::kernels::cpu
