#include <string_view>
#include <unordered_map>

#include <glog/logging.h>
#include <oneapi/dnnl/dnnl.hpp>

#include "infini_train/kernels/cpu/gemm.h"

namespace infini_train::kernels::cpu {
namespace {

dnnl::memory::desc LayoutOf(const Tensor& x) {
  using Type = dnnl::memory::data_type;
  dnnl::memory::dims strides(x.strides().begin(), x.strides().end());
  // A lone matrix may come with any batch stride, but the fast kernels want the dense one.
  if (x.size(0) == 1) strides[0] = std::max(x.size(1) * strides[1], x.size(2) * strides[2]);
  return {
      {x.shape().begin(), x.shape().end()}, x.dtype() == DType::kBFloat16 ? Type::bf16 : Type::f32, strides};
}

}  // namespace

void Gemm(Matrix<float> c, Matrix<float> a, Matrix<float> b, bool accumulate) {
  const auto by_rows = [](Matrix<float> m) { return m.column_stride == 1 && m.row_stride >= m.columns; };
  const auto layout = [&](Matrix<float> m) { return by_rows(m) ? 'N' : 'T'; };
  const auto leading = [&](Matrix<float> m) { return by_rows(m) ? m.row_stride : m.column_stride; };
  CHECK(dnnl::sgemm(layout(a), layout(b), c.rows, c.columns, a.columns, 1, a.data, leading(a), b.data,
                    leading(b), accumulate ? 1 : 0, c.data, c.row_stride) == dnnl::status::success);
}

bool TryNativeMatmul(const MatmulArgs& args) {
  const DType dtype = args.a.dtype();
  if (dtype != DType::kFloat32 && (dtype != DType::kBFloat16 || !HasBFloat16Products())) return false;

  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const Tensor& c = args.out.tensor;
  const dnnl::memory::desc a_layout = LayoutOf(args.a);
  const dnnl::memory::desc b_layout = LayoutOf(args.b);
  const dnnl::memory::desc c_layout = LayoutOf(c);
  const dnnl::memory::desc bias_layout =
      args.bias.defined()
          ? LayoutOf(args.bias.Alias({1, 1, c.size(2)}, {0, c.size(2), 1}, args.bias.offset()))
          : dnnl::memory::desc();
  dnnl::post_ops post_ops;
  if (args.out.accumulate) post_ops.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(post_ops);

#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc plan(engine, a_layout, b_layout, bias_layout, c_layout, attributes,
                                          true);
#else
  const dnnl::matmul::primitive_desc plan({a_layout, b_layout, bias_layout, c_layout}, attributes, engine,
                                          true);
#endif
  if (!plan) return false;
  const std::string_view kernel = plan.impl_info_str();
  // oneDNN 2's AMX kernels can crash or give wrong sums when a size ends in part of a tile.
  const bool is_ragged = (c.size(1) | c.size(2) | args.a.size(2)) % 32 != 0;
  const bool is_faulty = DNNL_VERSION_MAJOR < 3 && is_ragged && kernel.find("amx") != std::string_view::npos;
  if (kernel.starts_with("ref") || is_faulty) return false;

  const auto memory = [](const dnnl::memory::desc& layout, const void* data) {
    return dnnl::memory(layout, engine, const_cast<void*>(data));
  };
  std::unordered_map<int, dnnl::memory> operands = {{DNNL_ARG_SRC, memory(a_layout, args.a.data())},
                                                    {DNNL_ARG_WEIGHTS, memory(b_layout, args.b.data())},
                                                    {DNNL_ARG_DST, memory(c_layout, c.mutable_data())}};
  if (args.bias.defined()) operands[DNNL_ARG_BIAS] = memory(bias_layout, args.bias.data());
  dnnl::stream stream(engine);
  dnnl::matmul(plan).execute(stream, operands);
  stream.wait();
  return true;
}

bool HasBFloat16Products() {
  // Each instruction set's value includes the bits of those that it extends.
  constexpr auto kNeeded = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & kNeeded) == kNeeded;
}

}  // namespace infini_train::kernels::cpu
