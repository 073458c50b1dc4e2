# No cluster has run this. docs/deploying.md says what has, and what each node needs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: agent-policy
data:
  policy.yaml: |
    allow:
      - api.example.com
    secrets:
      API_TOKEN: {hosts: [api.example.com]}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: agent
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      hostUsers: false  # Kubernetes allows procMount only with this
      containers:
        - name: agent
          image: netjail:latest  # from examples/docker/Dockerfile; put your own image here
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --policy=/etc/agent/policy.yaml
            - --log=/dev/stderr
            - --quiet
            - --
            - sh
            - -c
            - 'curl -fsS -H "Authorization: Bearer $API_TOKEN" https://api.example.com/'
          env:
            - name: API_TOKEN
              valueFrom:
                secretKeyRef: {name: agent, key: api-token}
          volumeMounts:
            - {name: policy, mountPath: /etc/agent, readOnly: true}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            procMount: Unmasked
            seccompProfile: {type: Localhost, localhostProfile: netjail.json}
            appArmorProfile: {type: Unconfined}
      volumes:
        - name: policy
          configMap: {name: agent-policy}
