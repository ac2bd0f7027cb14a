#include "test/support/errors.h"

namespace infini_train {
namespace {

TEST(Error, CheckFormatsItsMessageOnlyOnFailure) {
  int evaluations = 0;
  INFINI_CHECK(evaluations == 0, "{}", ++evaluations);
  EXPECT_EQ(evaluations, 0);
  EXPECT_ERROR(INFINI_CHECK(evaluations == 1, "got {}", evaluations), "got 0");
}

}  // namespace
}  // namespace infini_train
