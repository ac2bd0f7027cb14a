#pragma once

// Turns SIGTERM and SIGINT into a request to stop, which a run answers once its step is saved.
namespace infini_train::example {

void DeferStopSignals();
// Lets them end the process again, unless one has come: a repeat must not disturb the way out.
void AllowStopSignals();
// The one that has come, or 0.
int StopSignal();

}  // namespace infini_train::example
