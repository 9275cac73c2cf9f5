# rprofd on every x86-64 node of a Kubernetes cluster. Set `image` to your build of the Containerfile.
# Whoever may exec into these pods may profile, and write to, every process of the node.
apiVersion: v1
kind: Namespace
metadata:
  name: rprofd
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rprofd
  namespace: rprofd
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rprofd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rprofd
    spec:
      # The eBPF programs see the node's process ids, and so must the daemon.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      tolerations:
        - operator: Exists
          effect: NoSchedule
      # The daemon may take 33 s to release its targets and complete the spool.
      terminationGracePeriodSeconds: 40
      containers:
        - name: rprofd
          image: localhost/rprofd:latest
          imagePullPolicy: IfNotPresent
          resources:
            # There is no limit on CPU, since a throttled daemon would keep paused threads waiting.
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            # rprofd.service gives the reason for each.
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_PTRACE, CHECKPOINT_RESTORE, DAC_OVERRIDE, SETUID, SETGID, KILL, SYS_NICE, IPC_LOCK, SYSLOG, SYS_ADMIN]
            # The default profiles of runtimes keep a container from tracing processes outside it.
            seccompProfile:
              type: Unconfined
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - name: socket
              mountPath: /run/rprofd
            - name: spool
              mountPath: /var/lib/rprofd
            # For `attach --container`, `--unit` and `--cgroup`.
            - name: cgroups
              mountPath: /sys/fs/cgroup
              readOnly: true
            - name: profiles
              mountPath: /tmp
          workingDir: /tmp
      volumes:
        - name: socket
          emptyDir: {}
        - name: spool
          hostPath:
            path: /var/lib/rprofd
            type: DirectoryOrCreate
        - name: cgroups
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
        - name: profiles
          emptyDir: {}
