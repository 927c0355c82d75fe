// Reaching the callers that the loader does not bind to the hooks: those that use dlsym, as cuDNN and XLA do, and, in a
// process that was started without this library, those that come before it in the loader's order.
#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "interposer.h"

#if defined(__x86_64__)
enum { JUMP_SLOT = R_X86_64_JUMP_SLOT, GLOBAL_DATA = R_X86_64_GLOB_DAT };
#define DLSYM_VERSION "GLIBC_2.2.5"
#else
enum { JUMP_SLOT = R_AARCH64_JUMP_SLOT, GLOBAL_DATA = R_AARCH64_GLOB_DAT };
#define DLSYM_VERSION "GLIBC_2.17"
#endif

// GCC makes the call a jump when it optimises, as it does for this library.
#if __has_attribute(musttail)
#define AS_A_JUMP __attribute__((musttail))
#else
#define AS_A_JUMP
#endif

typedef void *(*Dlsym)(void *library, const char *name);
typedef struct dl_phdr_info Object;

enum { MOST_DATA_BYTES = 1 << 20 };

static atomic_bool is_attached, hooks_dlsym;
static _Atomic unsigned long long loads_seen;

static void *hooked_dlsym(void *library, const char *name);

// Return libc's, or that of another library that stands in front of it, as a profiler's may.
static Dlsym next_dlsym(void) {
  static _Atomic Dlsym found;
  if (found) return found;
  const Dlsym of_libc = (Dlsym)(uintptr_t)dlvsym(RTLD_NEXT, "dlsym", DLSYM_VERSION);
  return found = (Dlsym)(uintptr_t)of_libc(RTLD_NEXT, "dlsym");
}

static bool is_the_vendors(const char *name) { return !strncmp(name, "cublas", 6) || !strncmp(name, "cusolverDn", 10); }

static const ElfW(Phdr) * segment(const Object *object, ElfW(Word) type) {
  for (int i = 0; i < object->dlpi_phnum; i++)
    if (object->dlpi_phdr[i].p_type == type) return &object->dlpi_phdr[i];
  return NULL;
}

static uintptr_t tag_of(const Object *object, ElfW(Sxword) tag) {
  const ElfW(Phdr) *dynamic = segment(object, PT_DYNAMIC);
  for (const ElfW(Dyn) *x = dynamic ? (void *)(object->dlpi_addr + dynamic->p_vaddr) : NULL; x && x->d_tag; x++)
    if (x->d_tag == tag) return x->d_un.d_val;
  return 0;
}

// The loader has made most of these addresses absolute, but not in a read-only table.
static const void *address_of(const Object *object, ElfW(Sxword) tag) {
  const uintptr_t value = tag_of(object, tag);
  return (void *)(value && value < object->dlpi_addr ? value + object->dlpi_addr : value);
}

// The whole pages of the RELRO segment are read-only once an object is loaded.
static void write_slot(const Object *object, void **slot, void *value) {
  const uintptr_t size = (uintptr_t)sysconf(_SC_PAGESIZE), page = (uintptr_t)slot & -size;
  const ElfW(Phdr) *fixed = segment(object, PT_GNU_RELRO);
  const uintptr_t start = fixed ? object->dlpi_addr + fixed->p_vaddr : 0;
  const bool is_fixed = fixed && page >= (start & -size) && page < ((start + fixed->p_memsz) & -size);
  if (!is_fixed || !mprotect((void *)page, size, PROT_READ | PROT_WRITE))
    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
  if (is_fixed) mprotect((void *)page, size, PROT_READ);
}

static const void *after(const void *record, size_t bytes) { return bytes ? (const char *)record + bytes : NULL; }

// Return the version that an object needs of one of its symbols, or an empty text.
static const char *version_of(const Object *object, size_t symbol) {
  const ElfW(Versym) *numbers = address_of(object, DT_VERSYM);
  for (const ElfW(Verneed) *file = address_of(object, DT_VERNEED); numbers && file; file = after(file, file->vn_next))
    for (const ElfW(Vernaux) *x = after(file, file->vn_aux); x; x = after(x, x->vna_next))
      if (x->vna_other == numbers[symbol]) return (const char *)address_of(object, DT_STRTAB) + x->vna_name;
  return "";
}

// Point an object's imports at the hooks, and return whether it imports dlsym.
static bool rebind_imports(const Object *object) {
  const ElfW(Sym) *symbols = address_of(object, DT_SYMTAB);
  const char *names = address_of(object, DT_STRTAB);
  const ElfW(Sxword) tables[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
  bool looks_up = false;
  for (size_t t = 0; t < LENGTH(tables); t++) {
    const ElfW(Rela) *table = address_of(object, tables[t][0]);
    const size_t count = table ? tag_of(object, tables[t][1]) / sizeof *table : 0;
    for (size_t i = t ? tag_of(object, DT_RELACOUNT) : 0; i < count; i++) {
      const size_t symbol = ELF64_R_SYM(table[i].r_info), type = ELF64_R_TYPE(table[i].r_info);
      if ((type != JUMP_SLOT && type != GLOBAL_DATA) || symbols[symbol].st_shndx != SHN_UNDEF) continue;
      const char *name = names + symbols[symbol].st_name;
      void *hook = is_the_vendors(name) ? hook_of_version(name, version_of(object, symbol)) : NULL;
      if (!strcmp(name, "dlsym")) {
        looks_up = true;
        if (hooks_dlsym) hook = (void *)(uintptr_t)hooked_dlsym;
      }
      if (hook) write_slot(object, (void **)(object->dlpi_addr + table[i].r_offset), hook);
    }
  }
  return looks_up;
}

// The vendor's functions that ape routes, and the range that holds them all.
typedef struct {
  void *reals[ENTRY_COUNT][RELEASE_COUNT];
  uintptr_t least, most;
} Targets;

static void add_targets(Targets *targets, Library library, Release release) {
  if (!vendor_library(library, release)) return;
  for (Index index = 0; index < ENTRY_COUNT; index++) {
    if (ENTRY[index].library != library) continue;
    const uintptr_t real = (uintptr_t)(targets->reals[index][release] = real_function(index, release));
    if (real && real < targets->least) targets->least = real;
    if (real > targets->most) targets->most = real;
  }
}

static void rebind_pointer(const Object *object, void **slot, const Targets *targets) {
  for (Index index = 0; index < ENTRY_COUNT; index++)
    for (Release release = 0; release < RELEASE_COUNT; release++)
      if (*slot == targets->reals[index][release]) write_slot(object, slot, hook_at(index, release));
}

// An object may have fetched a function with dlsym already, and then keeps it in a static variable. Those lie at the
// end of a segment, after what may be hundreds of megabytes of kernels that nothing has read from the disk.
__attribute__((no_sanitize("address", "thread"))) static void rebind_variables(const Object *object,
                                                                               const Targets *targets) {
  for (const ElfW(Phdr) *x = object->dlpi_phdr; x < object->dlpi_phdr + object->dlpi_phnum; x++) {
    if (x->p_type != PT_LOAD || !(x->p_flags & PF_W)) continue;
    const uintptr_t first = object->dlpi_addr + x->p_vaddr, end = first + x->p_memsz;
    const uintptr_t start = first + (x->p_filesz > MOST_DATA_BYTES ? x->p_filesz - MOST_DATA_BYTES : 0);
    for (void **slot = (void **)((start + 7) & ~(uintptr_t)7); (uintptr_t)(slot + 1) <= end; slot++)
      if ((uintptr_t)*slot >= targets->least && (uintptr_t)*slot <= targets->most)
        rebind_pointer(object, slot, targets);
  }
}

// The loader appends to its list, so the objects that are new come last.
typedef struct {
  const Targets *targets;
  unsigned long long loads, unloads, objects_left;
} Tour;

static int survey(Object *object, size_t size, void *data) {
  Tour *tour = data;
  tour->loads = object->dlpi_adds;
  tour->unloads = object->dlpi_subs;
  tour->objects_left++;
  return tour->loads == loads_seen && size;
}

// The list is locked meanwhile, so this must not call the loader. cuBLAS's calls of itself and ape's own are left alone.
static int rebind_if_new(Object *object, size_t size, void *data) {
  Tour *tour = data;
  if (object->dlpi_adds != tour->loads || object->dlpi_subs != tour->unloads) return size > 0;
  const bool is_new = tour->objects_left-- <= tour->loads - loads_seen;
  if (is_new && !is_named(object->dlpi_name, "libcublas") && !is_named(object->dlpi_name, "libape") &&
      rebind_imports(object) && tour->targets)
    rebind_variables(object, tour->targets);
  if (!tour->objects_left) loads_seen = tour->loads;
  return 0;
}

// Another thread may still be relocating an object of the list, and any dlsym waits for that. To open the object would
// wait too, but inside a constructor it would run other constructors out of order.
__attribute__((noinline)) static void rebind_new_objects(const Targets *targets) {
  for (;;) {
    Tour tour = {.targets = targets};
    if (dl_iterate_phdr(survey, &tour)) return;
    next_dlsym()(RTLD_NEXT, "dlsym");
    if (!dl_iterate_phdr(rebind_if_new, &tour)) return;
  }
}

// Nearly every dlopen is followed by a dlsym, so new objects are rebound here. dlopen itself cannot be hooked, as it
// would lose its caller's run path. dlsym too looks at its caller, and a jump keeps that.
static void *hooked_dlsym(void *library, const char *name) {
  const Dlsym real = next_dlsym();
  if (is_attached) rebind_new_objects(NULL);
  if (library != RTLD_NEXT && is_the_vendors(name)) {
    void *found = real(library, name), *hook = hook_for(name, found);
    if (hook != found) return hook;
  }
  AS_A_JUMP return real(library, name);
}

SHARED extern __typeof(hooked_dlsym) dlsym __attribute__((alias("hooked_dlsym")));

// Reach every caller in this process, now and later. Call it once. Return whether a global cuBLAS comes before this
// library. If some other library stands in for dlsym, its callers stay with that.
SHARED bool ape_attach(void) {
  const Dlsym first = (Dlsym)(uintptr_t)next_dlsym()(RTLD_DEFAULT, "dlsym");
  if (first == hooked_dlsym) return false;  // it was preloaded
  hooks_dlsym = first == next_dlsym();
  Targets targets = {.least = UINTPTR_MAX};
  for (Library library = 0; library < LIBRARY_COUNT; library++)
    for (Release release = 0; release < RELEASE_COUNT; release++) add_targets(&targets, library, release);
  rebind_new_objects(targets.most ? &targets : NULL);
  is_attached = true;
  const bool comes_later = next_dlsym()(RTLD_DEFAULT, "cublasLtGetProperty");
  dlerror();
  return comes_later;
}
