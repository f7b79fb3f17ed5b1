/* A program that knows nothing of polyblas. Its argument names what it does. */
#include <cblas.h>
#include <glob.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Large enough for the engine to use its workers. */
enum { SIZE = 256, THREADS = 4, FORKS = 8 };

static atomic_int stop;

/* Multiplies matrices of ones, and exits unless the product is right. */
static void multiply(int n) {
    float *a = calloc(n * n, sizeof(float)), *c = calloc(n * n, sizeof(float));
    for (int i = 0; i < n * n; i++) a[i] = 1, c[i] = 2;
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, n, n, n, 1, a, n, a, n, 1, c, n);
    for (int i = 0; i < n * n; i++)
        if (c[i] != n + 2) _exit(1);
    free(a);
    free(c);
}

static void *multiply_until_stopped(void *unused) {
    do multiply(SIZE);
    while (!stop);
    return unused;
}

static void fork_and_multiply(int generations) {
    pid_t child = fork();
    if (child == 0) {
        multiply(SIZE);
        if (generations > 1) fork_and_multiply(generations - 1);
        _exit(0);
    }
    int status;
    if (waitpid(child, &status, 0) != child || status != 0) _exit(2);
}

/* The threads race to start the library, and are inside it during the forks. */
static void threads_and_forks(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, multiply_until_stopped, NULL);
    multiply(SIZE);
    for (int i = 0; i < FORKS; i++) fork_and_multiply(2);
    stop = 1;
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

static int has_started_a_thread(void) {
    glob_t threads;
    if (glob("/proc/self/task/*", 0, NULL, &threads)) _exit(4);
    return threads.gl_pathc > 1;
}

#ifdef OWN_HANDLER
void cblas_xerbla(CBLAS_INT position, const char *routine, const char *format, ...) {
    (void)format;
    printf("handled %s %d\n", routine, (int)position);
}
#endif

int main(int count, char **arguments) {
    const char *task = count > 1 ? arguments[1] : "";
    float x[4] = {1, 2, 3e38f, 4};
    if (!strcmp(task, "multiply")) {
        multiply(SIZE);
    } else if (!strcmp(task, "threads-and-forks")) {
        threads_and_forks();
    } else if (!strcmp(task, "openmp-limit")) {
        for (int limit = 1; limit <= 2; limit++) {
            omp_set_num_threads(limit);
            multiply(SIZE);
            puts(has_started_a_thread() ? "shared" : "alone");
        }
    } else if (!strcmp(task, "crash")) {
        multiply(4);
        cblas_scopy(4, x, 1, (float *)64, 1);
    } else if (!strcmp(task, "overflow")) {
        cblas_sscal(4, 2, x, 1);
    } else if (!strcmp(task, "bad-argument")) {
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, 1, 1, 2, 1, x, 1, x, 1, 0, x + 3, 1);
        if (x[3] != 4) return 1;
    } else if (strcmp(task, "nothing")) {
        return 3;
    }
    puts("done");
    return 0;
}
