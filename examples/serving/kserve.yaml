# Serves a model from 2 to 10 pods, in a cluster that has KServe.
# Push the image of Containerfile, fill in `image` and STORAGE_URI, and `kubectl apply -f` this file.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: small
spec:
  predictor:
    minReplicas: 2
    maxReplicas: 10
    containers:
      - name: kserve-container
        image: registry.example.com/graphpress-server
        args: ["/mnt/models", "--model_name=small"]
        env:
          # KServe copies this SavedModel's folder to /mnt/models.
          - name: STORAGE_URI
            value: s3://your-bucket/small
        ports:
          - containerPort: 8501
            protocol: TCP
        readinessProbe:
          httpGet:
            path: /v2/health/ready
            port: 8501
        resources:
          # The server runs one request at a time for each CPU of the limit.
          requests: {cpu: "2", memory: 1Gi}
          limits: {cpu: "2", memory: 2Gi}
