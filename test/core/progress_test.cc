#include "infini_train/core/progress.h"

#include <sstream>

#include <gmock/gmock.h>

namespace infini_train {
namespace {

class ProgressMeterTest : public testing::Test {
 protected:
  void TearDown() override { ShowProgress(nullptr); }

  std::ostringstream out_;
};

TEST_F(ProgressMeterTest, SaysHowFarWorkHasComeUntilItIsDone) {
  ShowProgress(&out_, std::chrono::seconds(0));
  ProgressMeter meter("validating", 8, "batches");
  meter.Advance(2);
  meter.Advance(6);
  ProgressMeter("loading", 3 << 20).Advance(1 << 20);
  ProgressMeter("tokenizing", 0).Advance(5 << 20);
  EXPECT_THAT(out_.str(), testing::MatchesRegex("validating: 2 of 8 batches .25%., [0-9:]+ left\n"
                                                "loading: 1 of 3 MiB .33%., [0-9:]+ left\n"
                                                "tokenizing: 5 MiB so far\n"));
}

TEST_F(ProgressMeterTest, IsQuietForShortWork) {
  ShowProgress(&out_, std::chrono::hours(1));
  ProgressMeter("loading", 2).Advance(1);
  EXPECT_EQ(out_.str(), "");
}

}  // namespace
}  // namespace infini_train
