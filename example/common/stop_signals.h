#pragma once

#include "infini_train/comm/process_group.h"

// Turns SIGTERM and SIGINT into a request to stop, which a run answers once its step is saved.
namespace infini_train::example {

void DeferStopSignals();
// Lets them end the process again, unless one has come: a repeat must not disturb the way out.
void AllowStopSignals();
// The one that has come, or 0.
int StopSignal();
// Collective: whether one has come to any rank. It then counts as having come to all.
bool AgreeToStop(const comm::ProcessGroup& world);

}  // namespace infini_train::example
