#include "infini_train/optim/muon.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "infini_train/kernels/raw.h"
#include "infini_train/ops/create.h"

namespace infini_train::optim {
namespace {

// A Newton-Schulz step is X ← (a + b G + c G²) X with G = X Xᵀ. Five of them take the singular values of a
// matrix of norm 1 to about 1. They are done on X times c^¼, for which the polynomial is a + b/√c G + G²:
// a product added to one elementwise result, and no elementwise pass over X.
constexpr int kNewtonSchulzSteps = 5;
constexpr float kNewtonSchulzA = 3.4445;
constexpr float kNewtonSchulzB = -4.7750;
constexpr float kNewtonSchulzC = 2.0315;

float OrthogonalGain() { return std::pow(kNewtonSchulzC, 0.25F); }

// What Orthogonalized holds for each matrix: X twice, G and the polynomial.
int64_t OrthogonalizingBytes(int64_t rows, int64_t columns) {
  return 2 * std::min(rows, columns) * (rows + columns) * SizeOf(DType::kBFloat16);
}

// Each matrix of the batch `x`, which is overwritten, with singular values near OrthogonalGain().
Tensor Orthogonalized(Tensor x) {
  const int64_t count = x.size(0);
  const Tensor squares = Tensor::Empty({count, 1, 1}, DType::kFloat32, x.device());
  const Tensor values = raw::Reshape(x, {count, -1, 1});
  kernels::sum(x.device(), {.out = {squares}, .in = values, .square = true});
  raw::MapInto(kernels::ScaleToNorm{OrthogonalGain()}, {x, x, squares});

  // A tall matrix is multiplied from the right, so that G is small and nothing is transposed in memory.
  const bool tall = x.size(1) > x.size(2);
  const int64_t side = x.size(tall ? 2 : 1);
  const Tensor identity = Zeros({side, side}, x.dtype(), x.device());
  raw::Fill(identity.Alias({side}, {side + 1}, 0), 1);
  const Tensor gram = x.NewEmpty({count, side, side});
  const Tensor polynomial = x.NewEmpty(gram.shape());
  Tensor next = x.NewEmpty(x.shape());
  for (int step = 0; step < kNewtonSchulzSteps; ++step) {
    const Tensor wide = tall ? raw::Transpose(x) : x;
    raw::MatmulInto({gram}, wide, raw::Transpose(wide));
    raw::MapInto(kernels::WeightedSum{kNewtonSchulzB / std::sqrt(kNewtonSchulzC), kNewtonSchulzA},
                 {polynomial, gram, identity});
    raw::MatmulInto({polynomial, true}, gram, gram);
    raw::MatmulInto({next}, tall ? x : polynomial, tall ? polynomial : x);
    std::swap(x, next);
  }
  return x;
}

// An orthogonal matrix's values have a root mean square of 1 / √(its longer side); AdamW's, about 0.2.
float StepScale(int64_t rows, int64_t columns) {
  return static_cast<float>(0.2 * std::sqrt(std::max(rows, columns)) / OrthogonalGain());
}

}  // namespace

void Muon::Update(const Slice& slice) const {
  const auto& [parts, columns, pitch] = slice.hidden;
  if (parts.empty()) return Adam::Update(slice);
  if (slice.shard != nullptr) return UpdateShare(slice);

  const int64_t count = slice.weight.numel() / pitch;
  int64_t offset = 0;
  for (const int64_t rows : parts) {
    const int64_t batch = std::max<int64_t>(scratch_bytes_ / OrthogonalizingBytes(rows, columns), 1);
    for (int64_t first = 0; first < count; first += batch) {
      UpdateBatch(slice, {std::min(batch, count - first), rows, columns}, offset + first * pitch);
    }
    offset += rows * columns;
  }
}

void Muon::UpdateBatch(const Slice& slice, const Shape& shape, int64_t offset) const {
  const auto matrices = [&](const Tensor& flat) {
    return flat.defined() ? flat.Alias(shape, {slice.hidden.pitch, shape[2], 1}, flat.offset() + offset)
                          : flat;
  };
  const Tensor weight = matrices(slice.weight);
  const Tensor direction = Direction(slice, matrices(slice.grad), matrices(slice.moments[0]));
  raw::MapInto(kernels::MuonRule{slice.step, StepScale(shape[1], shape[2]), slice.weight_decay},
               {weight, matrices(slice.mirror), weight, Orthogonalized(direction)});
}

void Muon::UpdateShare(const Slice& slice) const {
  const Tensor whole = slice.assemble(Direction(slice, slice.grad, slice.moments[0]));
  const Tensor step = slice.weight.NewEmpty(slice.weight.shape());
  const std::vector<nn::Piece> pieces = nn::Part(*slice.shard, step).pieces;
  int64_t first = 0;
  for (const int64_t rows : slice.hidden.rows) {
    const nn::Box box = nn::Box::Whole(whole.shape()).Narrow(0, first, rows);
    const Tensor matrix = raw::Narrow(whole, 0, std::exchange(first, first + rows), rows);
    if (std::ranges::none_of(pieces, [&](const nn::Piece& x) { return x.box.Overlap(box).has_value(); }))
      continue;
    const Tensor orthogonal = raw::Select(Orthogonalized(raw::Reshape(matrix, {1, rows, -1})), 0, 0);
    const Tensor scaled = raw::Map(kernels::Affine{.scale = StepScale(rows, whole.size(1))},
                                   raw::Cast(orthogonal, step.dtype()));
    for (const nn::Piece& piece : pieces) piece.CopyFrom({box, scaled});
  }
  raw::MapInto(kernels::MuonRule{slice.step, 1, slice.weight_decay},
               {slice.weight, slice.mirror, slice.weight, step});
}

Tensor Muon::Direction(const Slice& slice, const Tensor& grad, const Tensor& mean) const {
  Tensor direction = Tensor::Empty(grad.shape(), DType::kBFloat16, grad.device());
  raw::MapInto(kernels::MuonMomentum{slice.step, static_cast<float>(1 - options().muon_momentum)},
               {direction, mean, grad, mean});
  return direction;
}

}  // namespace infini_train::optim
