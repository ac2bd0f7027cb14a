#include "infini_train/parallel/schedule.h"

#include <algorithm>
#include <functional>
#include <set>

#include <fmt/format.h>
#include <gtest/gtest.h>

namespace infini_train::parallel {
namespace {

using enum ScheduleKind;

void ForEachPipeline(
    const std::function<void(ScheduleKind, int ranks, int stages_per_rank, int micro_batches)>& check) {
  for (const ScheduleKind kind : {kGpipe, kOneFOneB, kZeroBubble}) {
    for (int p = 2; p <= 5; ++p) {
      for (int v = 1; v <= 3; ++v) {
        for (const int m : {1, 2, p, p + 1, 3 * p}) {
          SCOPED_TRACE(fmt::format("kind {}, p {}, v {}, m {}", static_cast<int>(kind), p, v, m));
          check(kind, p, v, m);
        }
      }
    }
  }
}

TEST(Schedule, BubblesMatchTheirFormulas) {
  ForEachPipeline([](ScheduleKind kind, int p, int v, int m) {
    const bool has_formula = m % p == 0 || (v == 1 && (kind != kZeroBubble || m > p));
    if (!has_formula) return;
    EXPECT_DOUBLE_EQ(Bubble(PlanSchedule(kind, p, v, m)),
                     (p - 1.0) / (v * m * (kind == kZeroBubble ? 3 : 1)));
  });
}

TEST(Schedule, OnlyGpipeKeepsAllActivations) {
  ForEachPipeline([](ScheduleKind kind, int p, int v, int m) {
    int most = 0;
    for (const std::vector<Task>& tasks : PlanSchedule(kind, p, v, m)) {
      int kept = 0;
      for (const Task& task : tasks) {
        kept +=
            (task.kind == Task::kForward) - (task.kind == Task::kBackward || task.kind == Task::kWeightGrad);
        most = std::max(most, kept);
      }
      EXPECT_EQ(kept, 0);
    }
    EXPECT_LE(most, kind == kGpipe ? m * v : p * v);
    if (kind == kGpipe || m % p == 0) {
      EXPECT_EQ(most, kind == kGpipe ? m * v : p * v);
    }
  });
}

// Plays a schedule in which a transfer happens only once it is the next task of both its ranks.
TEST(Schedule, RunsToItsEndThoughEveryTransferBlocks) {
  ForEachPipeline([](ScheduleKind kind, int p, int v, int m) {
    Schedule schedule = WithTransfers(PlanSchedule(kind, p, v, m));
    std::set<Task> done;
    const auto finish = [&](int rank) {
      EXPECT_TRUE(done.insert(schedule[rank].front()).second);
      schedule[rank].erase(schedule[rank].begin());
    };
    for (size_t before = 1; before != done.size();) {
      before = done.size();
      for (int rank = 0; rank < p; ++rank) {
        if (schedule[rank].empty()) continue;
        const Task task = schedule[rank].front();
        const auto has = [&](Task::Kind what) { return done.contains({what, task.stage, task.micro_batch}); };
        const auto hand_over = [&](Task::Kind receive, int stage) {
          const std::vector<Task>& theirs = schedule[stage % p];
          if (theirs.empty() || theirs.front() != Task{receive, stage, task.micro_batch}) return;
          finish(rank);
          finish(stage % p);
        };
        if (task.kind == Task::kSendOutput) {
          EXPECT_TRUE(has(Task::kForward));
          hand_over(Task::kReceiveInput, task.stage + 1);
        } else if (task.kind == Task::kSendGrad) {
          EXPECT_TRUE(has(Task::kBackward) || has(Task::kInputGrad));
          hand_over(Task::kReceiveGrad, task.stage - 1);
        } else if (task.kind == Task::kForward) {
          EXPECT_TRUE(task.stage == 0 || has(Task::kReceiveInput));
          finish(rank);
        } else if (task.kind != Task::kReceiveInput && task.kind != Task::kReceiveGrad) {
          EXPECT_TRUE(has(task.kind == Task::kWeightGrad ? Task::kInputGrad : Task::kForward));
          EXPECT_TRUE(task.stage == p * v - 1 || has(Task::kReceiveGrad));
          finish(rank);
        }
      }
    }
    EXPECT_EQ(std::ssize(done), m * (p * v * (kind == kZeroBubble ? 3 : 2) + 4 * (p * v - 1)));
  });
}

}  // namespace
}  // namespace infini_train::parallel
