#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "interposer.h"

#ifndef VENDOR_PREFIX
#define VENDOR_PREFIX "libcu"  // of the libraries' files
#endif

#define CUBLAS_12 "libcublas.so.12"
#define CUBLAS_13 "libcublas.so.13"
#define CUBLASLT_12 "libcublasLt.so.12"
#define CUBLASLT_13 "libcublasLt.so.13"
#define CUSOLVER_12 "libcusolver.so.11"
#define CUSOLVER_13 "libcusolver.so.12"

static const char *const VERSIONS[][RELEASE_COUNT] = {
    {CUBLAS_12, CUBLAS_13}, {CUBLASLT_12, CUBLASLT_13}, {CUSOLVER_12, CUSOLVER_13}};

#define AS_ENTRY(name, ...) {#name, __VA_ARGS__},
#define AS_QUERY(function, its_library) {.name = #function, .library = its_library},
const Entry ENTRY[FUNCTION_COUNT] = {ENTRIES(AS_ENTRY) QUERIES(AS_QUERY)};

// A hook has the symbol version of the function that it stands in for, and not as a default. So it takes only the calls
// that were linked against that release, and a program that asks dlsym whether cuBLAS is loaded is not misled.
#define AS_ARGUMENT(i) word##i
#define HOOK(name, library, release)                                                    \
  SHARED int hook_##release##_##name(EACH_WORD(AS_PARAMETER)) {                         \
    return intercept(AT_##name, CUDA_##release, (const i64[]){EACH_WORD(AS_ARGUMENT)}); \
  }                                                                                     \
  __asm__(".symver hook_" #release "_" #name "," #name "@" library##_##release);
#define AS_HOOKS(name, library, ...) HOOK(name, library, 12) HOOK(name, library, 13)
ENTRIES(AS_HOOKS)

#define AS_ADDRESSES(name, ...) {hook_12_##name, hook_13_##name},
static const Function HOOKS[ENTRY_COUNT][RELEASE_COUNT] = {ENTRIES(AS_ADDRESSES)};

static void *_Atomic reals[FUNCTION_COUNT][RELEASE_COUNT];

void *hook_at(Index index, Release release) { return (void *)(uintptr_t)HOOKS[index][release]; }

static bool is_a_vendors(const char *path) {
  return is_named(path, VENDOR_PREFIX "blas") || is_named(path, VENDOR_PREFIX "solver");
}

typedef struct {
  int skipped;
  char path[4096];
} Search;

static int next_vendor_library(struct dl_phdr_info *object, size_t size, void *data) {
  Search *search = data;
  if (!is_a_vendors(object->dlpi_name) || search->skipped--) return 0;
  snprintf(search->path, sizeof search->path, "%s", object->dlpi_name);
  return size > 0;
}

static void *open_if_it_has(const char *path, const char *name, const char *version) {
  void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (!handle || dlvsym(handle, name, version)) return handle;
  dlclose(handle);
  return NULL;
}

// Of two copies of a release, callers get their handles from the global one. But under Python there may be only a local
// one, in which RTLD_NEXT would find nothing.
static void *look_for(const char *name, const char *version) {
  Dl_info global;
  void *handle = NULL, *witness = dlvsym(RTLD_DEFAULT, name, version);
  if (witness && dladdr(witness, &global) && is_a_vendors(global.dli_fname))
    handle = open_if_it_has(global.dli_fname, name, version);
  for (int i = 0; !handle; i++) {
    Search search = {.skipped = i};
    if (!dl_iterate_phdr(next_vendor_library, &search)) break;
    handle = open_if_it_has(search.path, name, version);
  }
  return handle;
}

void *vendor_library(Library library, Release release) {
  static const char *const unhooked[] = {"cublasGetProperty", "cublasLtGetProperty", "cusolverGetProperty"};
  static void *_Atomic handles[LIBRARY_COUNT][RELEASE_COUNT];
  void *handle = handles[library][release];
  if (!handle && (handle = look_for(unhooked[library], VERSIONS[library][release]))) handles[library][release] = handle;
  return handle;
}

void *real_function(Index index, Release release) {
  void *function = reals[index][release];
  if (function) return function;
  void *handle = vendor_library(ENTRY[index].library, release);
  function = handle ? dlvsym(handle, ENTRY[index].name, VERSIONS[ENTRY[index].library][release]) : NULL;
  dlerror();  // the program must not find our failures there
  return function ? (reals[index][release] = function) : NULL;
}

static Index index_of(const char *name) {
  Index index = 0;
  while (index < ENTRY_COUNT && strcmp(name, ENTRY[index].name)) index++;
  return index;
}

void *hook_for(const char *name, void *found) {
  const Index index = index_of(name);
  for (Release release = 0; found && index < ENTRY_COUNT && release < RELEASE_COUNT; release++)
    if (found == real_function(index, release)) return hook_at(index, release);
  return found;
}

void *hook_of_version(const char *name, const char *version) {
  const Index index = index_of(name);
  for (Release release = 0; index < ENTRY_COUNT && release < RELEASE_COUNT; release++)
    if (!strcmp(version, VERSIONS[ENTRY[index].library][release])) return hook_at(index, release);
  return NULL;
}
