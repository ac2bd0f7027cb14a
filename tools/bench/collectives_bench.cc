// Checks and times each collective, on whatever ranks its launcher gives it.

#include <algorithm>
#include <chrono>
#include <functional>
#include <sstream>

#include <gflags/gflags.h>

#include "infini_train/comm/world.h"
#include "infini_train/kernels/raw.h"
#include "tools/common/program.h"

DEFINE_string(device, "auto", "cpu, cuda or auto");
DEFINE_int32(nthread_per_process, 1, "Ranks as threads");
DEFINE_double(comm_timeout, 60, "Seconds to wait for the other ranks");
DEFINE_string(dtypes, "float32", "Of float32, bfloat16, float16, float64, int32 and int64, with commas");
DEFINE_string(counts, "1,16384,4194304", "Values in each rank's part, with commas");
DEFINE_int32(repeats, 20, "Timed calls of each collective. With 0, it is only checked");

namespace infini_train::comm {
namespace {

// Small integers, whose sums over 32 ranks are exact in every dtype.
int InputAt(int rank, int64_t index) {
  return static_cast<int>((index * (2 * rank + 1) + index / 11 + rank) % 13) - 6;
}

// Each collective works on `x`, which is size() parts of InputAt, and may write to `y`, which starts as a
// copy.
struct Collective {
  std::string name;
  std::function<Work(const Tensor& x, const Tensor& y)> start;
  std::function<int(int64_t index)> expected_y;
  double traffic;  // The least that a rank sends or receives, in multiples of `x`.
};

std::vector<Collective> CollectivesOf(const ProcessGroup& group, int64_t count) {
  const int rank = group.rank(), size = group.size(), last = size - 1;
  const int next = (rank + 1) % size, previous = (rank + last) % size;
  const double others = 1.0 * last / size;
  const auto own = [=](const Tensor& whole) { return whole.Alias({count}, {1}, rank * count); };
  const auto fold = [=](int64_t i, auto combine) {
    int result = InputAt(0, i);
    for (int r = 1; r < size; ++r) result = combine(result, InputAt(r, i));
    return result;
  };
  const auto sum = [=](int64_t i) { return fold(i, std::plus()); };
  const auto gathered = [=](int64_t i) { return InputAt(i / count, i); };
  const auto scattered = [=](int64_t i) { return i / count == rank ? sum(i) : InputAt(rank, i); };
  using X = const Tensor&;
  std::vector<Collective> collectives = {
      {"all_reduce", [=](X, X y) { return group.AllReduce(y); }, sum, 2 * others},
      {"all_reduce max", [=](X, X y) { return group.AllReduce(y, Reduction::kMax); },
       [=](int64_t i) { return fold(i, std::ranges::max); }, 2 * others},
      {"all_reduce min", [=](X, X y) { return group.AllReduce(y, Reduction::kMin); },
       [=](int64_t i) { return fold(i, std::ranges::min); }, 2 * others},
      {"reduce", [=](X, X y) { return group.Reduce(y, last); },
       [=](int64_t i) { return rank == last ? sum(i) : InputAt(rank, i); }, 1},
      {"broadcast", [=](X, X y) { return group.Broadcast(y, last); },
       [=](int64_t i) { return InputAt(last, i); }, 1},
      {"all_gather", [=](X x, X y) { return group.AllGather(y, own(x)); }, gathered, others},
      {"all_gather in place", [=](X, X y) { return group.AllGather(y, own(y)); }, gathered, others},
      {"reduce_scatter", [=](X x, X y) { return group.ReduceScatter(own(y), x); }, scattered, others},
      {"reduce_scatter in place", [=](X, X y) { return group.ReduceScatter(own(y), y); }, scattered, others},
      {"all_to_all", [=](X x, X y) { return group.AllToAll(y, x); },
       [=](int64_t i) { return InputAt(i / count, rank * count + i % count); }, others},
  };
  if (size == 1) return collectives;
  collectives.push_back({"exchange in a ring",
                         [=](X x, X y) { return group.Exchange({{x, next}}, {{y, previous}}); },
                         [=](int64_t i) { return InputAt(previous, i); }, 1});
  collectives.push_back(
      {"send to the last",
       [=](X x, X y) {
         return rank == 0 ? group.Send(x, last) : rank == last ? group.Receive(y, 0) : Work();
       },
       [=](int64_t i) { return InputAt(rank == last ? 0 : rank, i); }, 1});
  return collectives;
}

void CheckValues(const std::string& name, const Tensor& tensor, const std::function<int(int64_t)>& expected) {
  const std::vector<float> values = tensor.ToVector();
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    INFINI_CHECK(values[i] == expected(i), "{} of {} gave {} at {}, not {}", name, tensor.dtype(), values[i],
                 i, expected(i));
  }
}

double SecondsPerCall(const ProcessGroup& group, const std::function<Work()>& start) {
  group.Barrier();
  const auto begin = std::chrono::steady_clock::now();
  for (int i = 0; i < FLAGS_repeats; ++i) start().Wait();
  Synchronize(group.device());
  group.Barrier();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count() / FLAGS_repeats;
}

// Without a table, only checks.
void Measure(const ProcessGroup& group, DType dtype, int64_t count, bool table) {
  const auto input = [&](int64_t i) { return InputAt(group.rank(), i); };
  std::vector<float> values(group.size() * count);
  for (size_t i = 0; i < values.size(); ++i) values[i] = input(i);
  const Tensor x = raw::Clone(Tensor::FromVector(values, {std::ssize(values)}), dtype, group.device());

  for (const Collective& collective : CollectivesOf(group, count)) {
    const Tensor y = raw::Clone(x, dtype, group.device());
    collective.start(x, y).Wait();
    CheckValues(collective.name, y, collective.expected_y);
    CheckValues(collective.name + "'s input", x, input);
    if (!table) continue;
    const double seconds = SecondsPerCall(group, [&] { return collective.start(x, y); });
    if (group.rank() != 0) continue;
    fmt::print("{:24} {:9} {:12} bytes {:12.1f} us {:8.3f} GB/s\n", collective.name, ToString(dtype),
               x.bytes(), 1e6 * seconds, collective.traffic * x.bytes() / seconds / 1e9);
    std::fflush(stdout);
  }
}

std::vector<std::string> SplitAtCommas(const std::string& text) {
  std::vector<std::string> items;
  std::istringstream stream(text);
  for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
  return items;
}

void MeasureAll(const ProcessGroup& world) {
  const ProcessGroup half = world.Split(world.rank() % 2);
  for (const std::string& dtype : SplitAtCommas(FLAGS_dtypes)) {
    for (const std::string& count : SplitAtCommas(FLAGS_counts)) {
      INFINI_CHECK(!count.empty() && count.size() < 11 && count.find_first_not_of("0123456789") == count.npos,
                   "--counts holds '{}', which is not a count", count);
      Measure(world, ParseDType(dtype), std::stoll(count), FLAGS_repeats > 0);
      Measure(half, ParseDType(dtype), std::stoll(count), false);
    }
  }
  world.Barrier();
  if (world.rank() == 0) fmt::print("all values are right on {} ranks on {}\n", world.size(), world.device());
}

}  // namespace
}  // namespace infini_train::comm

int main(int argc, char** argv) {
  return infini_train::RunProgram(
      argc, argv, "[infini_run ... --] collectives_bench [flags]", "collectives_bench", [] {
        infini_train::comm::RunRanks({FLAGS_device, FLAGS_nthread_per_process, FLAGS_comm_timeout},
                                     infini_train::comm::MeasureAll);
      });
}
