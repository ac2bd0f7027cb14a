#include "example/common/ranks.h"

#include <iostream>

#include "example/common/flags.h"
#include "example/common/generation_flags.h"
#include "infini_train/comm/world.h"
#include "infini_train/core/progress.h"
#include "infini_train/parallel/mesh.h"

DEFINE_int32(nthread_per_process, 1,
             "Ranks in this process, each a thread with a GPU or some cores of its own");
DEFINE_int32(tensor_parallel, 1, "Ranks that divide each layer's heads, neurons and vocabulary");
DEFINE_bool(sequence_parallel, false, "Tensor-parallel ranks also divide the tokens between those layers");
DEFINE_int32(pipeline_parallel, 1,
             "Ranks that divide the layers. The factor of all ranks that this and "
             "--tensor_parallel leave is data parallel");
DEFINE_int32(virtual_pipeline_parallel, 1, "Interleaved stages on each rank of the pipeline");
DEFINE_string(pipeline_schedule, "1f1b", "gpipe, 1f1b or zero_bubble");
DEFINE_int32(
    zero_stage, 0,
    "Data-parallel ranks divide the optimizer's state from 1, the gradients from 2, and the weights at 3");
DEFINE_double(comm_timeout, 600, "Seconds to wait for another rank before giving up");

namespace infini_train::example {
namespace {

thread_local bool is_first_rank = true;

}  // namespace

void OnEachRank(const std::function<void(const comm::ProcessGroup& world)>& body) {
  CheckAtLeast("nthread_per_process", 1);
  INFINI_CHECK(FLAGS_comm_timeout > 0, "--comm_timeout must be positive, not {}", FLAGS_comm_timeout);
  comm::RunRanks({FLAGS_device, FLAGS_nthread_per_process, FLAGS_comm_timeout},
                 [&](const comm::ProcessGroup& world) {
                   is_first_rank = world.rank() == 0;
                   if (is_first_rank) ShowProgress(&std::cerr);
                   body(world);
                 });
}

bool IsFirstRank() { return is_first_rank; }

int DataParallelRanks(const comm::ProcessGroup& world) {
  for (const char* flag : {"tensor_parallel", "pipeline_parallel", "virtual_pipeline_parallel"})
    CheckAtLeast(flag, 1);
  try {
    return parallel::DataParallelRanks(world.size(), FLAGS_tensor_parallel, FLAGS_pipeline_parallel);
  } catch (const Error& error) {
    Fail("{}; start them with infini_run or --nthread_per_process", error.what());
  }
}

int64_t MicroBatches(int data_parallel_ranks) {
  return FLAGS_total_batch_size / FLAGS_batch_size / FLAGS_sequence_length / data_parallel_ranks;
}

parallel::Layout ChooseLayout(const models::TransformerConfig& config, const comm::ProcessGroup& world) {
  const parallel::Layout layout{.tensor = FLAGS_tensor_parallel,
                                .sequence = FLAGS_sequence_parallel,
                                .pipeline = FLAGS_pipeline_parallel,
                                .stages_per_rank = FLAGS_virtual_pipeline_parallel,
                                .schedule = parallel::ParseScheduleKind(FLAGS_pipeline_schedule),
                                .zero_stage = FLAGS_zero_stage};
  layout.Check(config, world.size());
  INFINI_CHECK(
      !layout.sequence || FLAGS_num_iteration == 0 || FLAGS_sequence_length % layout.tensor == 0,
      "--sequence_parallel needs a --sequence_length that is a multiple of --tensor_parallel, {}, not {}",
      layout.tensor, FLAGS_sequence_length);
  INFINI_CHECK(world.size() == 1 || FLAGS_quantize != "int8", "--quantize needs the whole model on one rank");
  INFINI_CHECK(world.size() == 1 || !WantsConversation(),
               "only one rank can read a conversation; give --chat a --prompt or --prompt_file");
  return layout;
}

std::string DescribeLayout(const parallel::Layout& layout, const comm::ProcessGroup& world) {
  std::string text = fmt::format("{} = {} data", world.size(), DataParallelRanks(world));
  if (layout.zero_stage > 0) text += fmt::format(" (ZeRO {})", layout.zero_stage);
  text += fmt::format(" x {} tensor{} x {} pipeline", layout.tensor, layout.sequence ? " and sequence" : "",
                      layout.pipeline);
  if (layout.pipeline == 1 || FLAGS_num_iteration == 0) return text;
  const int micro_batches = MicroBatches(DataParallelRanks(world));
  const double bubble =
      Bubble(PlanSchedule(layout.schedule, layout.pipeline, layout.stages_per_rank, micro_batches));
  return text + fmt::format(" ({}, {} stages, {} micro-batches, bubble {:.1f}%)", FLAGS_pipeline_schedule,
                            layout.pipeline * layout.stages_per_rank, micro_batches, 100 * bubble);
}

}  // namespace infini_train::example
