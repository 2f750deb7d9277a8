# Metrics from every GPU node. It requests no GPU, so it takes none from the jobs.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gputop
  labels:
    app.kubernetes.io/name: gputop
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gputop
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gputop
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9400"
    spec:
      # NVIDIA's GPU Operator makes this class and this label. Without it, use your own.
      runtimeClassName: nvidia
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
      hostPID: true # the driver lists the host's pids
      automountServiceAccountToken: false
      containers:
        - name: gputop
          image: gputop:local # built from deploy/Dockerfile; name the place that you push it to
          imagePullPolicy: IfNotPresent
          args: ["serve", "--private", "--keep", "0", "--prometheus", ":9400"]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 9400
          readinessProbe:
            tcpSocket:
              port: metrics
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
            limits:
              memory: 512Mi
          securityContext:
            runAsUser: 0 # who may list /var/log/pods
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: ["ALL"]
          volumeMounts:
            - name: pods # the names of its folders are the pods' names
              mountPath: /var/log/pods
              readOnly: true
            - name: tmp # for the collector's socket
              mountPath: /tmp
      volumes:
        - name: pods
          hostPath:
            path: /var/log/pods
            type: Directory
        - name: tmp
          emptyDir: {}
