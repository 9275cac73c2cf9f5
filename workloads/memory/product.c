// Multiplies two matrices with OpenMP, again and again. It walks `b` by columns, or by rows with "transposed".
// Usage: product [N [ROUNDS [transposed]]]. With ROUNDS = 0 it says "ready", and goes on until it is killed.
#include <stdio.h>
#include <stdlib.h>

__attribute__((noinline)) static void by_columns(const double *a, const double *b, double *c, long n) {
#pragma omp parallel for
  for (long i = 0; i < n; i++)
    for (long j = 0; j < n; j++) {
      double sum = 0;
      for (long k = 0; k < n; k++) sum += a[i * n + k] * b[k * n + j]; // strided
      c[i * n + j] = sum;
    }
}

__attribute__((noinline)) static void by_rows(const double *a, const double *b, double *c, long n) {
#pragma omp parallel for
  for (long i = 0; i < n; i++)
    for (long j = 0; j < n; j++) {
      double sum = 0;
      for (long k = 0; k < n; k++) sum += a[i * n + k] * b[j * n + k]; // in order
      c[i * n + j] = sum;
    }
}

int main(int count, char **arguments) {
  long n = count > 1 ? atol(arguments[1]) : 1024, rounds = count > 2 ? atol(arguments[2]) : 1;
  double *a = malloc(n * n * sizeof *a);
  double *b = malloc(n * n * sizeof *b); // the strided one
  double *c = malloc(n * n * sizeof *c);
  for (long index = 0; index < n * n; index++) a[index] = index % 7, b[index] = 2;
  setvbuf(stdout, NULL, _IOLBF, 0);
  if (!rounds) puts("ready");
  for (long round = 0; !rounds || round < rounds; round++) {
    (count > 3 ? by_rows : by_columns)(a, b, c, n);
    printf("%.0f\n", c[n * n - 1]);
  }
  free(a), free(b), free(c);
}
