#include "infini_train/parallel/schedule.h"

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>

#include "infini_train/core/shape.h"

namespace infini_train::parallel {
namespace {

int Duration(const Task& task) { return task.kind == Task::kBackward ? 2 : 1; }

// When each task ends, if each starts as soon as its rank is free and its input is there.
std::map<Task, int64_t> EndTimes(const Schedule& schedule) {
  std::map<Task, int64_t> ends;
  int stages = 0;
  size_t count = 0;
  for (const std::vector<Task>& tasks : schedule) {
    count += tasks.size();
    for (const Task& task : tasks) stages = std::max(stages, task.stage + 1);
  }
  const auto input_time = [&](Task task) -> std::optional<int64_t> {
    task.stage += task.kind == Task::kForward ? -1 : 1;
    if (task.kind == Task::kWeightGrad || task.stage < 0 || task.stage == stages) return 0;
    return ends.contains(task) ? std::optional(ends.at(task)) : std::nullopt;
  };

  std::vector<size_t> next(schedule.size());
  std::vector<int64_t> clocks(schedule.size());
  while (ends.size() < count) {
    const size_t before = ends.size();
    for (size_t rank = 0; rank < schedule.size(); ++rank) {
      for (; next[rank] < schedule[rank].size(); ++next[rank]) {
        const Task& task = schedule[rank][next[rank]];
        const std::optional<int64_t> ready = input_time(task);
        if (!ready) break;
        ends[task] = clocks[rank] = std::max(clocks[rank], *ready) + Duration(task);
      }
    }
    INFINI_CHECK(ends.size() > before, "the ranks of this pipeline schedule wait for each other");
  }
  return ends;
}

}  // namespace

ScheduleKind ParseScheduleKind(std::string_view name) {
  if (name == "gpipe") return ScheduleKind::kGpipe;
  if (name == "1f1b") return ScheduleKind::kOneFOneB;
  INFINI_CHECK(name == "zero_bubble", "'{}' is no pipeline schedule; use gpipe, 1f1b or zero_bubble", name);
  return ScheduleKind::kZeroBubble;
}

Schedule PlanSchedule(ScheduleKind kind, int ranks, int stages_per_rank, int micro_batches) {
  // Micro-batches go through a rank's stages in rounds of `ranks`. A last round is planned as if it were
  // full.
  const int passes = RoundUp(micro_batches, ranks) * stages_per_rank;
  const bool splits = kind == ScheduleKind::kZeroBubble;
  Schedule schedule(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const auto add = [&](Task::Kind task, int pass) {
      const int turn = pass / ranks % stages_per_rank;
      const int stage = rank + ranks * (task == Task::kForward ? turn : stages_per_rank - 1 - turn);
      const int micro_batch = pass / (ranks * stages_per_rank) * ranks + pass % ranks;
      if (pass >= 0 && pass < passes && micro_batch < micro_batches)
        schedule[rank].push_back({task, stage, micro_batch});
    };
    // The forward passes that fill the pipeline before this rank's first gradient can come back.
    const int later_ranks = ranks - 1 - rank;
    const int lead = kind == ScheduleKind::kGpipe ? passes : later_ranks + (stages_per_rank - 1) * ranks;
    for (int pass = -lead; pass < passes + rank; ++pass) {
      add(Task::kForward, pass + lead);
      add(splits ? Task::kInputGrad : Task::kBackward, pass);
      if (splits) add(Task::kWeightGrad, pass - rank);
    }
  }
  return schedule;
}

double Bubble(const Schedule& computing) {
  int64_t span = 0;
  int64_t work = 0;
  for (const auto& [task, end] : EndTimes(computing)) {
    span = std::max(span, end);
    work += Duration(task);
  }
  return static_cast<double>(span * std::ssize(computing) - work) / work;
}

Schedule WithTransfers(const Schedule& computing) {
  const std::map<Task, int64_t> ends = EndTimes(computing);
  const int ranks = computing.size();
  // By time; then computing first; then the transfers of even ranks, which can all go at once, before the
  // odd.
  std::multimap<std::tuple<int64_t, int, int>, Task> in_order;
  for (const auto& [task, end] : ends) {
    const int rank = task.stage % ranks;
    in_order.emplace(std::tuple(end, 0, rank), task);
    const bool forward = task.kind == Task::kForward;
    const int receiver = task.stage + (forward ? 1 : -1);
    if (task.kind == Task::kWeightGrad || !ends.contains({task.kind, receiver, task.micro_batch})) continue;
    const std::tuple place(end, 1 + rank % 2, rank);
    in_order.emplace(place,
                     Task{forward ? Task::kSendOutput : Task::kSendGrad, task.stage, task.micro_batch});
    in_order.emplace(place,
                     Task{forward ? Task::kReceiveInput : Task::kReceiveGrad, receiver, task.micro_batch});
  }
  Schedule schedule(ranks);
  for (const auto& [place, task] : in_order) schedule[task.stage % ranks].push_back(task);
  return schedule;
}

}  // namespace infini_train::parallel
