"""What training and prediction on a GPU share. It needs the `gpu` extra: see `core.devices.require_gpu`."""
