#include "infini_train/autograd/saved.h"

#include <list>
#include <utility>

#include "infini_train/autograd/draws.h"
#include "infini_train/autograd/mode.h"

namespace infini_train::autograd {
namespace {

thread_local const Rebuildable* innermost_rebuildable = nullptr;

}  // namespace

// Shared by all who saved the value, so that it is made once, and freed with the last of them.
class Recipe {
 public:
  Recipe(const Tensor& original, std::function<Tensor()> make)
      : make_(std::move(make)), mode_(current_mode.WithoutRecording()), original_(original.Detach()) {}

  // An op may read what it has saved while still in its forward pass. It is lent the original, which it would
  // otherwise keep until backward.
  const Tensor* Lend(const Tensor& like) {
    if (!original_.defined()) return nullptr;
    return &lent_.emplace_back(original_.Alias(like.shape(), like.strides(), like.offset()));
  }
  void EndLoans() {
    original_ = {};
    lent_.clear();
  }

  const Tensor& value() {
    const ModeGuard mode(mode_);
    const std::vector<Tensor> none;
    const auto no_draws = DrawScope::Replay(none);  // Dropout here would give another value, so it throws.
    if (make_) value_ = std::exchange(make_, nullptr)();
    return value_;
  }

 private:
  std::function<Tensor()> make_;
  Mode mode_;
  Tensor original_;
  std::list<Tensor> lent_;
  Tensor value_;
};

Saved::Saved(const Tensor& tensor) {
  if (!tensor.defined()) return;
  std::shared_ptr<Storage> storage = tensor.storage();
  version_ = storage->version();
  for (const Rebuildable* scope = innermost_rebuildable; scope != nullptr; scope = scope->outer_) {
    if (scope->value_.storage() != storage || scope->version_ != version_) continue;
    recipe_ = scope->recipe_;
    storage = std::make_shared<Storage>(storage->bytes(), Device::Meta());
  }
  tensor_ = Tensor(std::move(storage), tensor.dtype(), tensor.shape(), tensor.strides(), tensor.offset());
}

const Tensor& Saved::operator*() const {
  if (recipe_ && tensor_.device() == Device::Meta()) {
    if (const Tensor* lent = recipe_->Lend(tensor_)) return *lent;
    const Tensor& made = recipe_->value();
    INFINI_CHECK(made.dtype() == tensor_.dtype() && made.storage()->bytes() == tensor_.storage()->bytes(),
                 "a value was rebuilt as {} {}, unlike the first time", made.dtype(), made.shape());
    tensor_ = made.Alias(tensor_.shape(), tensor_.strides(), tensor_.offset());
    version_ = tensor_.storage()->version();
  }
  INFINI_CHECK(!tensor_.defined() || tensor_.storage()->version() == version_,
               "a {} tensor of shape {} was changed in place after it was saved for backward",
               tensor_.dtype(), tensor_.shape());
  return tensor_;
}

Rebuildable::Rebuildable(const Tensor& value, std::function<Tensor()> make)
    : value_(value),
      version_(value.storage()->version()),
      recipe_(std::make_shared<Recipe>(value, std::move(make))),
      outer_(std::exchange(innermost_rebuildable, this)) {}

Rebuildable::~Rebuildable() {
  recipe_->EndLoans();
  innermost_rebuildable = outer_;
}

}  // namespace infini_train::autograd
