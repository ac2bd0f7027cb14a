#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

// The order in which the ranks of a pipeline work. Of the stages, rank r has r, r + ranks, and so on.
namespace infini_train::parallel {

enum class ScheduleKind : uint8_t {
  kGpipe,       // All forward passes, then all backward passes.
  kOneFOneB,    // After a few forward passes, one of each in turn, which bounds the activations kept.
  kZeroBubble,  // Likewise, but weights' gradients are put off, to fill the time that would be idle.
};

// "gpipe", "1f1b" or "zero_bubble".
ScheduleKind ParseScheduleKind(std::string_view name);

struct Task {
  enum Kind : uint8_t {
    kForward,
    kBackward,
    kInputGrad,   // The half of kBackward that the stage before waits for,
    kWeightGrad,  // and the other half.
    kSendOutput,  // To the next stage.
    kReceiveInput,
    kSendGrad,  // To the stage before.
    kReceiveGrad,
  };

  Kind kind;
  int stage;
  int micro_batch;

  auto operator<=>(const Task&) const = default;
};

// Each rank's tasks.
using Schedule = std::vector<std::vector<Task>>;

// The computing tasks of a step. With several stages on each rank, the schedule is the interleaved one.
Schedule PlanSchedule(ScheduleKind kind, int ranks, int stages_per_rank, int micro_batches);

// The time that a rank is idle, over the time that it computes, if transfers take none and a forward pass
// takes as long as each half of a backward pass.
double Bubble(const Schedule& computing);

// Adds the transfers. All ranks' tasks follow one common order, so they cannot deadlock even if each transfer
// blocks both its ranks. A receive comes early enough to overlap the computing before its use.
Schedule WithTransfers(const Schedule& computing);

}  // namespace infini_train::parallel
