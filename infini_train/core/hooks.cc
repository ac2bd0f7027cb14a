#include "infini_train/core/hooks.h"

#include "infini_train/core/repeated_work.h"

namespace infini_train {

HookHandle::HookHandle(std::shared_ptr<void> hook) : hook_(std::move(hook)) { RepeatedWork::Invalidate(); }

void HookHandle::NoteCall() { RepeatedWork::NoteHostExchange(); }

}  // namespace infini_train
