# One writer, and replicas that follow it. Push the image to your registry, name it below, and create the key:
#   kubectl create secret generic treekiln --from-literal=TREEKILN_API_KEY=...
# The volume's file system must honour locks, as NFS 4 does.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: treekiln-models}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: treekiln-writer}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: treekiln-writer}}
  template:
    metadata: {labels: {app: treekiln-writer}}
    spec:
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      volumes: [{name: models, persistentVolumeClaim: {claimName: treekiln-models}}]
      containers:
        - name: treekiln
          image: treekiln
          envFrom: [{secretRef: {name: treekiln}}]
          ports: [{containerPort: 8000}]
          volumeMounts: [{name: models, mountPath: /data}]
          livenessProbe: {httpGet: {path: /healthz, port: 8000}, initialDelaySeconds: 10, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: 8000}, periodSeconds: 2}
          resources: {limits: {cpu: "4", memory: 8Gi}}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: treekiln-replicas}
spec:
  replicas: 3
  selector: {matchLabels: {app: treekiln-replica}}
  template:
    metadata: {labels: {app: treekiln-replica}}
    spec:
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      volumes: [{name: models, persistentVolumeClaim: {claimName: treekiln-models, readOnly: true}}]
      containers:
        - name: treekiln
          image: treekiln
          args: [serve, --read-only]
          envFrom: [{secretRef: {name: treekiln}}]
          ports: [{containerPort: 8000}]
          volumeMounts: [{name: models, mountPath: /data, readOnly: true}]
          livenessProbe: {httpGet: {path: /healthz, port: 8000}, initialDelaySeconds: 10, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: 8000}, periodSeconds: 2}
          # Requests keep coming for a moment after a pod is told to stop.
          lifecycle: {preStop: {exec: {command: [sleep, "3"]}}}
          resources: {limits: {cpu: "1", memory: 1Gi}}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
---
apiVersion: v1
kind: Service
metadata: {name: treekiln-writer}
spec:
  selector: {app: treekiln-writer}
  publishNotReadyAddresses: true  # A writer that can open no model must still take the upload that mends it.
  ports: [{port: 8000}]
---
apiVersion: v1
kind: Service
metadata: {name: treekiln}
spec:
  selector: {app: treekiln-replica}
  ports: [{port: 8000}]
