#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace infini_train {

// Owns a hook, which is called for as long as this lives. It may outlive what it is hooked to.
class [[nodiscard]] HookHandle {
 public:
  HookHandle() = default;
  // CUDA graphs would skip the hook, so they are dropped, and work that calls it is not recorded as one.
  explicit HookHandle(std::shared_ptr<void> hook);

  void Remove() { hook_.reset(); }

 private:
  template <typename Signature>
  friend class Hooks;
  static void NoteCall();

  std::shared_ptr<void> hook_;
};

template <typename Signature>
class Hooks {
 public:
  using Function = std::function<Signature>;

  HookHandle Add(Function function) {
    std::erase_if(hooks_, [](const auto& hook) { return hook.expired(); });
    auto hook = std::make_shared<Function>(std::move(function));
    hooks_.push_back(hook);
    return HookHandle(std::move(hook));
  }

  bool empty() const {
    for (const auto& hook : hooks_) {
      if (!hook.expired()) return false;
    }
    return true;
  }

  // In the order of their adding. A hook may add or remove hooks.
  template <typename Visit>
  void ForEach(const Visit& visit) const {
    for (const auto& entry : std::vector(hooks_)) {
      if (const auto hook = entry.lock()) {
        HookHandle::NoteCall();
        visit(*hook);
      }
    }
  }

 private:
  std::vector<std::weak_ptr<Function>> hooks_;
};

}  // namespace infini_train
