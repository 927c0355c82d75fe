// Reaching the callers that the loader does not bind to the hooks: those that use dlsym, as cuDNN and XLA do, and, in a
// process that was started without this library, those that come before it in the loader's order.
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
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

enum { MOST_OBJECTS = 1 << 14 };

static atomic_bool is_attached;
static _Atomic unsigned long long loads_seen;
static _Atomic uint64_t rebound[MOST_OBJECTS];  // a set of the objects' digests
static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;

static void *hooked_dlsym(void *library, const char *name);

static Dlsym libc_dlsym(void) {
  static _Atomic Dlsym found;
  return found ? found : (found = (Dlsym)(uintptr_t)dlvsym(RTLD_NEXT, "dlsym", DLSYM_VERSION));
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
  pthread_mutex_lock(&writing);
  if (!is_fixed || !mprotect((void *)page, size, PROT_READ | PROT_WRITE))
    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
  if (is_fixed) mprotect((void *)page, size, PROT_READ);
  pthread_mutex_unlock(&writing);
}

static void *replacement(void *handle, const char *name) {
  if (!strcmp(name, "dlsym")) return (void *)(uintptr_t)hooked_dlsym;
  if (!is_the_vendors(name)) return NULL;
  void *found = libc_dlsym()(RTLD_DEFAULT, name), *own = libc_dlsym()(handle, name);
  void *hook = hook_for(name, own ? own : found);
  return hook == own || hook == found ? NULL : hook;
}

// Point an object's imports at the hooks, and return whether it imports dlsym.
static bool rebind_imports(const Object *object, void *handle) {
  const ElfW(Sym) *symbols = address_of(object, DT_SYMTAB);
  const char *names = address_of(object, DT_STRTAB);
  const ElfW(Sxword) tables[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
  bool looks_up = false;
  for (size_t t = 0; t < LENGTH(tables); t++) {
    const ElfW(Rela) *table = address_of(object, tables[t][0]);
    const size_t count = table ? tag_of(object, tables[t][1]) / sizeof *table : 0;
    for (size_t i = t ? tag_of(object, DT_RELACOUNT) : 0; i < count; i++) {
      const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(table[i].r_info)];
      const int type = (int)ELF64_R_TYPE(table[i].r_info);
      if ((type != JUMP_SLOT && type != GLOBAL_DATA) || symbol->st_shndx != SHN_UNDEF) continue;
      void *hook = replacement(handle, names + symbol->st_name);
      if (hook) write_slot(object, (void **)(object->dlpi_addr + table[i].r_offset), hook);
      looks_up |= hook == (void *)(uintptr_t)hooked_dlsym;
    }
  }
  return looks_up;
}

// The vendor's functions that ape routes, and the range that holds them all.
typedef struct {
  void *reals[ENTRY_COUNT][RELEASE_COUNT];
  uintptr_t least, most;
} Targets;

static void find_targets(Targets *targets) {
  *targets = (Targets){.least = UINTPTR_MAX};
  for (Index index = 0; index < ENTRY_COUNT; index++)
    for (Release release = 0; release < RELEASE_COUNT; release++) {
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

// An object may have fetched a function with dlsym already, and then keeps it in a static variable.
__attribute__((no_sanitize("address", "thread"))) static void rebind_variables(const Object *object,
                                                                               const Targets *targets) {
  for (const ElfW(Phdr) *x = object->dlpi_phdr; x < object->dlpi_phdr + object->dlpi_phnum; x++) {
    if (x->p_type != PT_LOAD || !(x->p_flags & PF_W)) continue;
    const uintptr_t start = object->dlpi_addr + x->p_vaddr, end = start + x->p_memsz;
    for (void **slot = (void **)((start + 7) & ~(uintptr_t)7); (uintptr_t)(slot + 1) <= end; slot++)
      if ((uintptr_t)*slot >= targets->least && (uintptr_t)*slot <= targets->most)
        rebind_pointer(object, slot, targets);
  }
}

static bool is_new(const Object *object) {
  uint64_t digest = object->dlpi_addr;
  for (const char *x = object->dlpi_name; *x; x++) digest = (digest ^ (unsigned char)*x) * 0x100000001B3;
  digest |= 1;
  for (size_t tries = 0, at = digest >> 8; tries < MOST_OBJECTS; tries++, at++) {
    uint64_t found = 0;
    if (atomic_compare_exchange_strong(&rebound[at % MOST_OBJECTS], &found, digest)) return true;
    if (found == digest) return false;
  }
  return true;
}

typedef struct {
  Object *items;
  size_t count;
} Objects;

// The loader is locked meanwhile, so this only takes notes. cuBLAS's calls of itself and ape's own are left alone.
static int note_if_new(Object *object, size_t size, void *data) {
  Objects *objects = data;
  const char *slash = strrchr(object->dlpi_name, '/'), *name = slash ? slash + 1 : object->dlpi_name;
  loads_seen = object->dlpi_adds;
  if (!strncmp(name, "libcublas", 9) || !strncmp(name, "libape", 6) || !is_new(object)) return 0;
  Object *items = realloc(objects->items, (objects->count + 1) * sizeof *items);
  if (!items) return size > 0;
  objects->items = items;
  items[objects->count] = *object;
  objects->count += (items[objects->count].dlpi_name = strdup(object->dlpi_name)) != NULL;
  return 0;
}

// Opening an object waits until its loading has ended, and keeps it from being unloaded.
static void rebind(const Object *object, const Targets *targets) {
  void *handle = dlopen(*object->dlpi_name ? object->dlpi_name : NULL, RTLD_LAZY | RTLD_NOLOAD);
  struct link_map *map = NULL;
  if (!handle) return;
  const bool is_the_same = !dlinfo(handle, RTLD_DI_LINKMAP, &map) && map->l_addr == object->dlpi_addr;
  if (is_the_same && rebind_imports(object, handle) && targets) rebind_variables(object, targets);
  dlclose(handle);
}

static void rebind_new_objects(const Targets *targets) {
  Objects objects = {0};
  dl_iterate_phdr(note_if_new, &objects);
  for (size_t i = 0; i < objects.count; i++) {
    rebind(&objects.items[i], targets);
    free((void *)objects.items[i].dlpi_name);
  }
  free(objects.items);
  dlerror();
}

static int has_loaded_more(Object *object, size_t size, void *unused) {
  (void)size;
  (void)unused;
  return object->dlpi_adds != loads_seen ? 1 : -1;
}

// Nearly every dlopen is followed by a dlsym, so new objects are rebound here. dlopen itself cannot be hooked, as it
// would lose its caller's run path. dlsym too looks at its caller, and a jump keeps that.
static void *hooked_dlsym(void *library, const char *name) {
  const Dlsym real = libc_dlsym();
  if (is_attached && dl_iterate_phdr(has_loaded_more, NULL) > 0) rebind_new_objects(NULL);
  if (library != RTLD_NEXT && is_the_vendors(name)) {
    void *found = real(library, name), *hook = hook_for(name, found);
    if (hook != found) return hook;
  }
  AS_A_JUMP return real(library, name);
}

SHARED extern __typeof(hooked_dlsym) dlsym __attribute__((alias("hooked_dlsym")));

// Reach every caller in this process, now and later. Return whether cuBLAS was loaded before this library.
SHARED bool ape_attach(void) {
  const bool is_preloaded = libc_dlsym()(RTLD_DEFAULT, "dlsym") == (void *)(uintptr_t)hooked_dlsym;
  if (is_preloaded || atomic_exchange(&is_attached, true)) return false;
  Targets targets;
  find_targets(&targets);
  rebind_new_objects(targets.most ? &targets : NULL);
  return targets.most;
}

static void unlock_in_the_child(void) { pthread_mutex_init(&writing, NULL); }

__attribute__((constructor)) static void set_up(void) { pthread_atfork(NULL, NULL, unlock_in_the_child); }
