/* Runs a model that was compiled with --external_weights: score scorer.weights */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "scorer.h"

int main(int argc, char **argv) {
  struct stat status;
  int file = argc == 2 ? open(argv[1], O_RDONLY) : -1;
  if (file < 0 || fstat(file, &status)) return fprintf(stderr, "give the path of scorer.weights\n"), 1;
  void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, file, 0);
  if (data == MAP_FAILED) return perror(argv[1]), 1;

  const char *problem;
  const scorer_weights *weights = scorer_open_weights(data, (size_t)status.st_size, &problem);
  if (!weights) return fprintf(stderr, "%s: %s\n", argv[1], problem), 1;

  static char workspace[SCORER_WORKSPACE_BYTES];
  const float features[] = {1, 2, 3, 4, 0, 0};
  float scores[2];
  if (scorer_run(2, features, scores, weights, workspace) != TFCOMPILE_OK) return 1;
  printf("%.3f %.3f\n", scores[0], scores[1]);
  return 0;
}
