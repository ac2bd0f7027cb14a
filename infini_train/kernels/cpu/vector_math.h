#pragma once

#include <cmath>

// glibc has vector versions of these functions, right to four units in the last place, but declares them only
// under -ffast-math. With the declarations, GCC vectorises the loops that call them.
#if defined(__x86_64__) && !defined(__clang__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 235
#define INFINI_VECTORISED __attribute__((simd("notinbranch"))) float
extern "C" {
INFINI_VECTORISED acosf(float) noexcept;
INFINI_VECTORISED asinf(float) noexcept;
INFINI_VECTORISED atanf(float) noexcept;
INFINI_VECTORISED atan2f(float, float) noexcept;
INFINI_VECTORISED cosf(float) noexcept;
INFINI_VECTORISED coshf(float) noexcept;
INFINI_VECTORISED erff(float) noexcept;
INFINI_VECTORISED erfcf(float) noexcept;
INFINI_VECTORISED expm1f(float) noexcept;
INFINI_VECTORISED logf(float) noexcept;
INFINI_VECTORISED log10f(float) noexcept;
INFINI_VECTORISED log1pf(float) noexcept;
INFINI_VECTORISED log2f(float) noexcept;
INFINI_VECTORISED powf(float, float) noexcept;
INFINI_VECTORISED sinf(float) noexcept;
INFINI_VECTORISED sinhf(float) noexcept;
INFINI_VECTORISED tanf(float) noexcept;
INFINI_VECTORISED tanhf(float) noexcept;
}
#undef INFINI_VECTORISED
#endif
