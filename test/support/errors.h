#pragma once

#include <gmock/gmock.h>

#include "infini_train/core/error.h"

// Expects `statement` to throw an Error whose message contains `text`.
#define EXPECT_ERROR(statement, text) \
  EXPECT_THAT([&] { statement; }, ::testing::ThrowsMessage<::infini_train::Error>(::testing::HasSubstr(text)))
