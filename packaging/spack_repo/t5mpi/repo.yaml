repo:
  namespace: t5mpi
  api: v2.0
