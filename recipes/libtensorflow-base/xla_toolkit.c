/* TensorFlow loads this before anything of its own runs. It sends XLA to the toolkit in the folder cuda/ beside it.
   XLA would otherwise take a ptxas from PATH or from /usr/local/cuda, whatever its version. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Takes out what an environment of ours has put into a list for a parent process, such as a Jupyter server. */
static void undo(const char *name, const char *marker, char separator) {
  const char *list = getenv(name), *item = getenv(marker), *found = list && item && *item ? strstr(list, item) : NULL;
  char *rest;
  if (!found) return;
  const char *after = found + strlen(item);
  if (*after && *after != separator) return;
  if (asprintf(&rest, "%.*s%s", (int)(found - list), list, *after ? after + 1 : after) < 0) return;
  setenv(name, rest, 1);
  free(rest);
}

static void prepend(const char *name, const char *marker, const char *item, const char *separator, const char *unset) {
  const char *old = getenv(name) ? getenv(name) : unset;
  char *list;
  if (asprintf(&list, "%s%s%s", item, *old ? separator : "", old) < 0) return;
  setenv(name, list, 1);
  setenv(marker, item, 1);
  free(list);
}

__attribute__((constructor)) static void choose_toolkit(void) {
  static const char flag[] = "--xla_gpu_cuda_data_dir";
  char item[PATH_MAX + 64], toolkit[PATH_MAX];
  Dl_info self;
  if (!dladdr(flag, &self) || !strrchr(self.dli_fname, '/')) return;
  /* Only the folder is resolved, since the file itself may be a link into a cache of packages. */
  snprintf(item, sizeof item, "%.*s/cuda", (int)(strrchr(self.dli_fname, '/') - self.dli_fname), self.dli_fname);
  if (!realpath(item, toolkit)) return;

  undo("XLA_FLAGS", "_TF_FACTORY_XLA_FLAGS", ' ');
  undo("PATH", "_TF_FACTORY_PATH", ':');
  const char *flags = getenv("XLA_FLAGS") ? getenv("XLA_FLAGS") : "";
  flags += strspn(flags, " \t\r\n");
  /* The user has named a toolkit, or a file of flags. */
  if (strstr(flags, flag) || (*flags && *flags != '-')) return;
  const char *quote = strchr(toolkit, '\'') ? "\"" : strpbrk(toolkit, " \t\r\n") ? "'" : "";
  snprintf(item, sizeof item, "%s=%s%s%s", flag, quote, toolkit, quote);
  prepend("XLA_FLAGS", "_TF_FACTORY_XLA_FLAGS", item, " ", "");
  /* Older releases look on PATH before they look where the flag says. This folder has only ptxas and nvlink. */
  snprintf(item, sizeof item, "%s/bin", toolkit);
  if (!strchr(toolkit, ':')) prepend("PATH", "_TF_FACTORY_PATH", item, ":", "/usr/bin:/bin");
}
