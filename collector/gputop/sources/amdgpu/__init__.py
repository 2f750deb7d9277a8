"""AMD GPUs, from the driver's files in sysfs and procfs. No ROCm library is needed."""
