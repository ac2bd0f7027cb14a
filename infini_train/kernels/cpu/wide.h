#pragma once

// The library is compiled for AVX2. Loops that are bound by arithmetic get a second copy for AVX-512.
namespace infini_train::kernels::cpu {

#ifdef __x86_64__
#define INFINI_AVX512 "avx512f,avx512bw,avx512dq,avx512vl"

inline bool HasAvx512() { return __builtin_cpu_supports("avx512vl"); }

template <typename Body>
[[gnu::target(INFINI_AVX512), gnu::flatten]] void CallWithAvx512(const Body& body) {
  body();
}

// Calls `body`, compiled with all that it inlines for the widest vectors that this processor has.
template <typename Body>
void Widely(const Body& body) {
  HasAvx512() ? CallWithAvx512(body) : body();
}
#else
template <typename Body>
void Widely(const Body& body) {
  body();
}
#endif

}  // namespace infini_train::kernels::cpu
