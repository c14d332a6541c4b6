/* Runs a network in real Darknet. usage: run_darknet CFG WEIGHTS < input floats > output floats
 *
 * The original's [batchnorm] section stores no biases, and crashes on the CPU for lack of a buffer. Both are made
 * as in the AlexeyAB fork here.
 */
#include <darknet.h>

/* The library calls this instead of its own. */
void load_batchnorm_weights(layer l, FILE *file) {
    float *arrays[] = {l.biases, l.scales, l.rolling_mean, l.rolling_variance};
    for (int i = 0; i < 4; ++i)
        if (fread(arrays[i], sizeof(float), l.c, file) != l.c) exit(1);
}

int main(int argc, char **argv) {
    network *net = load_network(argv[1], argv[2], 0);
    for (layer *l = net->layers; l < net->layers + net->n; ++l)
        if (l->type == BATCHNORM) l->x = calloc(l->outputs, sizeof(float));
    float *input = calloc(net->inputs, sizeof(float));
    if (fread(input, sizeof(float), net->inputs, stdin) != net->inputs) return 1;
    fwrite(network_predict(net, input), sizeof(float), net->outputs, stdout);
    return 0;
}
