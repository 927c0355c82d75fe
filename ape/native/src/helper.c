// The helper process, which plans for a program that is not Python. It talks on one end of a socket pair, and ends when
// the other end closes. Each message is its count of words, and then those words.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "locks.h"
#include "planner.h"

#ifndef PATIENCE_SECONDS
#define PATIENCE_SECONDS 600  // which must cover compiling a program's kernels on a busy machine
#endif

enum { HELPERS_SOCKET = 3, MOST_WORDS = 1 << 27 };

// It forks at once, so that the host has no child of ours to wait for, and drops all other files of the host's. It can
// answer even if ape cannot be imported.
static const char BOOTSTRAP[] =
    "import os, sys\n"
    "if os.fork(): os._exit(0)\n"
    "os.closerange(4, os.sysconf('SC_OPEN_MAX'))\n"
    "os.environ['OPENBLAS_NUM_THREADS'] = '1'\n"
    "os.environ.pop('APE_ALGO', None)\n"
    "try:\n"
    "    from ape.dispatch.helper import serve\n"
    "except Exception as error:\n"
    "    import struct\n"
    "    text = os.fsencode('%s cannot import ape (%s). Install the package there, or set APE_PYTHON to the interpreter '\n"
    "        'that has it.' % (sys.executable, error))\n"
    "    size = len(text) // 8 + 1\n"
    "    os.write(3, struct.pack('3q%ds' % (8 * size), 2 + size, 2, len(text), text))\n"
    "    while os.read(3, 4096): pass\n"
    "else:\n"
    "    serve(3, sys.argv[1])\n";

static int channel = -1;  // under HELPER_LOCK
static struct stat channels_file;
static i64 deadline;  // of the present question, in milliseconds. A signal that interrupts a wait does not move it.

static i64 now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return 1000 * (i64)time.tv_sec + time.tv_nsec / 1000000;
}

// A host may close files that it does not know, and the number may then be another file's.
static bool is_connected(void) {
  struct stat file;
  return channel >= 0 && !fstat(channel, &file) && file.st_ino == channels_file.st_ino &&
         file.st_dev == channels_file.st_dev;
}

static void hang_up(void) {
  if (is_connected()) close(channel);
  channel = -1;
}

// The library of an installed package lies under PREFIX/lib/pythonX.Y, and its interpreter is PREFIX/bin/pythonX.Y.
// Where there is no such file, as after `pip install --user`, that name is looked for on the PATH.
static char installed_python[PATH_MAX + 8] = "python3";

static void find_installed_python(void) {
  Dl_info self;
  char path[PATH_MAX];
  if (!dladdr(&channel, &self) || !realpath(self.dli_fname, path)) return;
  char *name = NULL;
  for (char *at = path; (at = strstr(at, "/python3.")); at++) name = at;
  if (!name) return;
  *name++ = 0;
  name[strcspn(name, "/")] = 0;
  char *lib = strrchr(path, '/');
  if (!lib) return;
  snprintf(installed_python, sizeof installed_python, "%.*s/bin/%.16s", (int)(lib - path), path, name);
  if (access(installed_python, X_OK)) snprintf(installed_python, sizeof installed_python, "%.16s", name);
}

static const char *interpreter(void) {
  const char *chosen = getenv("APE_PYTHON");
  return chosen && *chosen ? chosen : installed_python;
}

// Wait for the interpreter's first process, which ends as soon as it has forked, unless it is stuck or no Python.
static void reap(pid_t child) {
  while (!waitpid(child, NULL, WNOHANG)) {
    if (now() >= deadline) kill(child, SIGKILL);
    poll(NULL, 0, 1);
  }
}

// The helper gets a session of its own, so that the terminal's signals reach only the host, and the default handling
// of every signal. -P keeps the working directory off its path.
static int spawn(int socket) {
  char *const arguments[] = {(char *)interpreter(), "-P", "-c", (char *)BOOTSTRAP, APE_IDENTITY, NULL};
  posix_spawn_file_actions_t files;
  posix_spawnattr_t attributes;
  sigset_t none, all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  posix_spawn_file_actions_init(&files);
  int error = posix_spawn_file_actions_adddup2(&files, socket, HELPERS_SOCKET);
  if (!error) error = posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  if (!error) error = posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  if (!error) error = posix_spawnp(&child, arguments[0], &files, &attributes, arguments, environ);
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  if (!error) reap(child);
  return error;
}

// Return the file under a number above the helper's. A host that has closed its standard streams may still print.
static int moved_up(int file) {
  const int moved = fcntl(file, F_DUPFD_CLOEXEC, HELPERS_SOCKET + 1);
  close(file);
  return moved;
}

static Status start(void) {
  int ends[2] = {-1, -1};
  if (!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) {
    ends[0] = moved_up(ends[0]);
    ends[1] = moved_up(ends[1]);
  }
  const int error = ends[0] < 0 || ends[1] < 0 || fstat(ends[0], &channels_file) ? errno : spawn(ends[1]);
  if (ends[1] >= 0) close(ends[1]);
  if (error) {
    if (ends[0] >= 0) close(ends[0]);
    return fail(APE_STATUS_UNAVAILABLE,
                "The planner cannot be started with %s: %s. Set APE_PYTHON to the interpreter that has ape's package.",
                interpreter(), strerror(error));
  }
  channel = ends[0];
  return APE_STATUS_SUCCESS;
}

// Send or receive all these bytes. Return 0, or an error number.
static int transfer(char *bytes, size_t size, bool sends) {
  while (size) {
    const i64 time_left = deadline - now();
    if (time_left <= 0) return ETIMEDOUT;
    poll(&(struct pollfd){channel, sends ? POLLOUT : POLLIN, 0}, 1, (int)time_left);
    const int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
    const ssize_t done = sends ? send(channel, bytes, size, flags) : recv(channel, bytes, size, flags);
    if (done < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (done <= 0) return done ? errno : EPIPE;
    bytes += done;
    size -= (size_t)done;
  }
  return 0;
}

static int converse(const Message *question, Message *answer) {
  size_t count = question->count;
  int error = transfer((char *)&count, sizeof count, true);
  if (!error) error = transfer((char *)question->words, 8 * count, true);
  if (!error) error = transfer((char *)&count, sizeof count, false);
  if (error || count > MOST_WORDS) return error ? error : EPROTO;
  answer->count = 0;
  char *room = extend(answer, 8 * count);
  return room ? transfer(room, 8 * count, false) : ENOMEM;
}

static Status converse_or_hang_up(const Message *question, Message *answer, bool *has_ended) {
  const int error = converse(question, answer);
  // A helper that cannot work is let go too, so that the next call finds a package that has been mended meanwhile.
  if (error || (answer->count && answer->words[0] == APE_STATUS_UNAVAILABLE)) hang_up();
  *has_ended = error == EPIPE || error == ECONNRESET;
  if (!error) return APE_STATUS_SUCCESS;
  if (error == ENOMEM) return out_of_host_memory();
  const char *what = *has_ended           ? "ended without an answer"
                     : error == ETIMEDOUT ? "took too long"
                                          : "gave a damaged answer";
  return fail(APE_STATUS_PLANNER_FAILED, "The planner process, %s, %s. The next call starts another.", interpreter(),
              what);
}

// A thread that was cancelled while it held the lock would hold it for ever. Return its state of cancellation.
static int take_the_channel(void) {
  int cancellation = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  lock(HELPER_LOCK);
  return cancellation;
}

static void leave_the_channel(int cancellation) {
  unlock(HELPER_LOCK);
  pthread_setcancelstate(cancellation, &cancellation);
}

void dismiss_the_helper(void) {
  const int cancellation = take_the_channel();
  hang_up();
  leave_the_channel(cancellation);
}

Status ask_the_helper(const Message *question, Message *answer) {
  const int cancellation = take_the_channel();
  deadline = now() + 1000 * (i64)PATIENCE_SECONDS;
  bool has_ended = !is_connected();
  Status status = has_ended ? APE_STATUS_SUCCESS : converse_or_hang_up(question, answer, &has_ended);
  if (has_ended) {  // perhaps long ago, which is no reason for this call to fail
    status = start();
    if (!status) status = converse_or_hang_up(question, answer, &has_ended);
  }
  leave_the_channel(cancellation);
  return status;
}

// The library's path may be relative, so it is read before the host can change its directory.
__attribute__((constructor)) static void set_up(void) {
  find_installed_python();
  pthread_atfork(NULL, NULL, hang_up);
}
