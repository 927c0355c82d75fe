// Never launched. The driver is asked how many clusters of it would run at once, which describes the card.
extern "C" __global__ void empty() {}
