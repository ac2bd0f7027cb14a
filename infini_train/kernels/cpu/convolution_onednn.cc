#include <unordered_map>

#include <oneapi/dnnl/dnnl.hpp>

#include "infini_train/kernels/cpu/convolution.h"

namespace infini_train::kernels::cpu {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

// One call's layouts and memory. Images stay channels-last, and only the weight takes the kernel's layout.
class DnnlConvolution {
 public:
  explicit DnnlConvolution(const ConvolutionArgs& args) : args_(args) {
    const Shape& w = args.weight.shape();
    const int64_t groups = args.groups;
    const memory::dims sizes = groups == 1 ? memory::dims{w[0], w[3], w[1], w[2]}
                                           : memory::dims{groups, w[0] / groups, w[3], w[1], w[2]};
    weight_ = {sizes, kFloat, groups == 1 ? Tag::ohwi : Tag::gohwi};
    any_weight_ = {sizes, kFloat, Tag::any};
  }

  bool Forward() {
    const memory::desc bias = BiasLayout(args_.bias);
    const auto plan = PlanForward(bias);
    if (!IsFast(plan)) return false;
    Run(plan, {{DNNL_ARG_SRC, Wrap(in_, args_.in.data())},
               {DNNL_ARG_WEIGHTS, WeightAs(plan.weights_desc())},
               {DNNL_ARG_BIAS, Wrap(bias, args_.bias.defined() ? args_.bias.data() : nullptr)},
               {DNNL_ARG_DST, Wrap(out_, args_.out.mutable_data())}});
    return true;
  }

  bool Backward(const ConvolutionGrads& grads) {
    const auto forward = PlanForward({});
    if (!IsFast(forward)) return false;
    const memory out_grad = Wrap(out_, args_.out.data());
    if (grads.in.defined()) {
      const auto plan = Plan<dnnl::convolution_backward_data>(&forward, kDirect, in_, any_weight_, out_);
      if (!IsFast(plan)) return false;
      Run(plan, {{DNNL_ARG_DIFF_DST, out_grad},
                 {DNNL_ARG_WEIGHTS, WeightAs(plan.weights_desc())},
                 {DNNL_ARG_DIFF_SRC, Wrap(in_, grads.in.mutable_data())}});
    }
    if (!grads.weight.defined() && !grads.bias.defined()) return true;

    const memory::desc bias = BiasLayout(grads.bias);
    const auto plan =
        Plan<dnnl::convolution_backward_weights>(&forward, kDirect, in_, any_weight_, bias, out_);
    if (!IsFast(plan)) return false;
    const memory weight_grad = Scratch(plan.diff_weights_desc());
    Run(plan, {{DNNL_ARG_DIFF_DST, out_grad},
               {DNNL_ARG_SRC, Wrap(in_, args_.in.data())},
               {DNNL_ARG_DIFF_WEIGHTS, weight_grad},
               {DNNL_ARG_DIFF_BIAS, Wrap(bias, grads.bias.defined() ? grads.bias.mutable_data() : nullptr)}});
    if (grads.weight.defined()) Reorder(weight_grad, Wrap(weight_, grads.weight.mutable_data()));
    return true;
  }

 private:
  static constexpr auto kFloat = memory::data_type::f32;
  static constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  using ForwardPlan = dnnl::convolution_forward::primitive_desc;

  static const dnnl::engine& Engine() {
    static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    return engine;
  }
  static memory::desc ImageLayout(const Shape& s) { return {{s[0], s[3], s[1], s[2]}, kFloat, Tag::nhwc}; }
  static memory::desc BiasLayout(const Tensor& bias) {
    return bias.defined() ? memory::desc({bias.numel()}, kFloat, Tag::x) : memory::desc();
  }
  static memory Wrap(const memory::desc& layout, const void* data) {
    return {layout, Engine(), const_cast<void*>(data)};
  }
  static bool IsFast(const dnnl::primitive_desc& plan) {
    return plan && !std::string_view(plan.impl_info_str()).starts_with("ref");
  }

  // Empty if oneDNN has no kernel. A backward plan takes the forward one as its `hint`.
  template <typename Primitive, typename Hint, typename... First>
  typename Primitive::primitive_desc Plan(Hint hint, const First&... first) const {
    const memory::dims stride = {args_.stride[0], args_.stride[1]};
    const memory::dims gaps = {args_.dilation[0] - 1, args_.dilation[1] - 1};
    const memory::dims padding = {args_.padding[0], args_.padding[1]};
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const auto make = [&](const auto&... forward) -> typename Primitive::primitive_desc {
#if DNNL_VERSION_MAJOR >= 3
      return {Engine(), first..., stride, gaps, padding, padding, forward..., attributes, true};
#else
      return {{first..., stride, gaps, padding, padding}, attributes, Engine(), forward..., true};
#endif
    };
    if constexpr (std::is_null_pointer_v<Hint>) {
      return make();
    } else {
      return make(*hint);
    }
  }
  ForwardPlan PlanForward(const memory::desc& bias) const {
    return Plan<dnnl::convolution_forward>(nullptr, dnnl::prop_kind::forward_training, kDirect, in_,
                                           any_weight_, bias, out_);
  }

  memory Scratch(const memory::desc& layout) {
    scratch_.push_back(Tensor::Empty({static_cast<int64_t>(layout.get_size())}, DType::kUInt8));
    return Wrap(layout, scratch_.back().mutable_data());
  }
  void Reorder(memory from, memory to) {
    dnnl::reorder(from, to).execute(stream_, from, to);
    stream_.wait();
  }
  memory WeightAs(const memory::desc& layout) {
    memory weight = Scratch(layout);
    Reorder(Wrap(weight_, args_.weight.data()), weight);
    return weight;
  }
  void Run(const dnnl::primitive_desc& plan, std::unordered_map<int, memory> operands) {
    operands[DNNL_ARG_SCRATCHPAD] = Scratch(plan.scratchpad_desc());
    std::erase_if(operands, [](const auto& operand) { return operand.second.get_desc().is_zero(); });
    dnnl::primitive(plan).execute(stream_, operands);
    stream_.wait();
  }

  const ConvolutionArgs& args_;
  const memory::desc in_ = ImageLayout(args_.in.shape());
  const memory::desc out_ = ImageLayout(args_.out.shape());
  memory::desc weight_, any_weight_;
  dnnl::stream stream_{Engine()};
  std::vector<Tensor> scratch_;
};

}  // namespace

bool TryNativeConvolution(const ConvolutionArgs& args) { return DnnlConvolution(args).Forward(); }

bool TryNativeConvolutionBackward(const ConvolutionGrads& grads, const ConvolutionArgs& args) {
  return DnnlConvolution(args).Backward(grads);
}

}  // namespace infini_train::kernels::cpu
