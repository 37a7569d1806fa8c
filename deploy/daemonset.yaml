# Runs `regatta watch` on every node. Name an image of your own that holds the regatta binary.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: regatta-watch
  labels:
    app.kubernetes.io/name: regatta-watch
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: regatta-watch
  template:
    metadata:
      labels:
        app.kubernetes.io/name: regatta-watch
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9747"
    spec:
      # Calls in flight are found among the processes that the daemon can see.
      hostPID: true
      automountServiceAccountToken: false
      tolerations:
        - operator: Exists
      containers:
        - name: watch
          image: regatta:0.1.0
          command: [regatta, watch, --listen, "0.0.0.0:9747"]
          ports:
            - name: metrics
              containerPort: 9747
          readinessProbe:
            httpGet:
              path: /
              port: metrics
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
            limits:
              # The kernel's maps are charged here too.
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON]
          volumeMounts:
            - name: cgroups
              mountPath: /sys/fs/cgroup
              readOnly: true
            - name: socket
              mountPath: /run/regatta
      volumes:
        - name: cgroups
          hostPath:
            path: /sys/fs/cgroup
        - name: socket
          hostPath:
            path: /run/regatta
            type: DirectoryOrCreate
