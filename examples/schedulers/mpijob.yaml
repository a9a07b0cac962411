# An elastic job for Kubeflow's MPI operator. Not tested on a real cluster.
#
# The operator gives the launcher /etc/mpi/hostfile and /etc/mpi/discover_hosts.sh, and SSH keys for the workers. For a job
# of a fixed size, use --hostfile /etc/mpi/hostfile in place of the two elastic flags. Where the workers have no sshd, add
# --rsh with the path of kubectl-rsh, list pod names, and give the launcher's account the right to pods/exec.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: train
spec:
  slotsPerWorker: 1
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: IMAGE  # with hvdrun, the program and sshd
              command: [hvdrun, --min-np, "2", --host-discovery-script, /etc/mpi/discover_hosts.sh, --start-timeout, "300", ./train]
    Worker:
      replicas: 4
      template:
        spec:
          containers:
            - name: worker
              image: IMAGE
              volumeMounts:
                - {name: shared-memory, mountPath: /dev/shm}
          volumes:
            - {name: shared-memory, emptyDir: {medium: Memory}}
