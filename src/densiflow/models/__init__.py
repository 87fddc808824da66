"""The pure core: batches and a clock in, records out. No I/O and no Faust."""
