#include "infini_train/core/threads.h"

#if defined(_OPENMP) && __has_include(<omp.h>)  // The linter has none.
#include <omp.h>

int infini_train::ThreadCount() { return omp_get_max_threads(); }
void infini_train::SetThreadCount(int count) { omp_set_num_threads(count); }
#else
int infini_train::ThreadCount() { return 1; }
void infini_train::SetThreadCount(int /*count*/) {}
#endif
