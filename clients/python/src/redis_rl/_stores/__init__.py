"""Where counts are kept: in Redis, over the network, or in the memory of this process."""
