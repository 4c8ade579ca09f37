name: parity
description: Check ONNX models, or the app that runs them, on WebGPU, and write the result to the job summary.

inputs:
  command:
    description: "`check` for models, or `watch` for a built app or a URL."
    default: check
  path:
    description: A model, a folder of models or cases, or for `watch` the built app. `check` takes one on each line.
    required: true
  args:
    description: More flags, quoted as in a shell. Nothing in them is expanded.
    default: ""
  adapter:
    description: "`lavapipe` on Linux and `auto` elsewhere, unless it is given. On a runner with a GPU, give `hardware`."
    default: ""
  working-directory:
    description: The project's folder, with its parity.toml and node_modules.
    default: .
  executable:
    description: A parity that the runner already has, with a browser. Then nothing is installed.
    default: ""

outputs:
  exit-code:
    description: 0 for a pass, 1 for a failure, 2 for bad usage, and 3 if it could not be tested.
    value: ${{ steps.run.outputs.exit-code }}
  reports:
    description: The folder with parity.json, parity.html and parity.xml.
    value: ${{ steps.run.outputs.reports }}

runs:
  using: composite
  steps:
    - id: python
      if: inputs.executable == ''
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    - id: install
      if: inputs.executable == ''
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        home="$RUNNER_TEMP/parity-environment"
        programs="$home/bin"
        if [ "$RUNNER_OS" = Windows ]; then programs="$home/Scripts"; fi
        if [ ! -e "$home/installed" ]; then
          "$PYTHON" -m venv "$home"
          "$programs/python" -m pip install --quiet "${GITHUB_ACTION_PATH}[text,image,audio]"
          # GitHub's own runners have Chrome.
          if [ "$RUNNER_ENVIRONMENT" != github-hosted ] || [ "$RUNNER_OS-$RUNNER_ARCH" = Linux-ARM64 ]; then
            "$programs/playwright" install --with-deps --no-shell chromium
          fi
          touch "$home/installed"
        fi
        echo "executable=$programs/parity" >> "$GITHUB_OUTPUT"

    # It holds the runtimes, lavapipe and its compiled shaders. Changed models add shaders, so they get a new key.
    - id: cache
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/parity-cache
        key: parity-${{ runner.os }}-${{ runner.arch }}-${{ inputs.command }}-${{ hashFiles('**/parity.toml', '**/*.onnx', '**/package-lock.json', '!**/node_modules/**') }}
        restore-keys: parity-${{ runner.os }}-${{ runner.arch }}-

    - id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PARITY: ${{ inputs.executable || steps.install.outputs.executable }}
        PARITY_CACHE: ${{ runner.temp }}/parity-cache
        COMMAND: ${{ inputs.command }}
        PATHS: ${{ inputs.path }}
        ARGS: ${{ inputs.args }}
        ADAPTER: ${{ inputs.adapter }}
      run: |
        if [ "$COMMAND" != check ] && [ "$COMMAND" != watch ]; then
          echo "::error::The input 'command' must be check or watch."
          exit 2
        fi
        if [ -z "$ADAPTER" ] && [ "$RUNNER_OS-$RUNNER_ARCH" = Linux-X64 ]; then ADAPTER=lavapipe; fi
        reports=$(mktemp -d "$RUNNER_TEMP/parity-reports-XXXXXX")
        echo "reports=$reports" >> "$GITHUB_OUTPUT"

        words=("$COMMAND" --markdown "$reports/parity.md" --json "$reports/parity.json")
        words+=(--html "$reports/parity.html" --junit "$reports/parity.xml")
        if [ -n "$ADAPTER" ]; then words+=(--adapter "$ADAPTER"); fi
        # xargs splits at spaces and heeds quotes, and runs nothing that it finds.
        printf '%s' "$ARGS" | xargs printf '%s\0' > "$reports/words"
        while IFS= read -r -d '' word; do
          if [ -n "$word" ]; then words+=("$word"); fi
        done < "$reports/words"
        rm "$reports/words"
        words+=(--)
        while IFS= read -r path; do
          if [ -n "$path" ]; then words+=("$path"); fi
        done <<< "$PATHS"

        code=0
        "$PARITY" "${words[@]}" || code=$?
        echo "exit-code=$code" >> "$GITHUB_OUTPUT"
        if [ -f "$reports/parity.md" ]; then
          cat "$reports/parity.md" >> "$GITHUB_STEP_SUMMARY"
        else
          echo "## parity gave no result (exit code $code). The log of its step says why." >> "$GITHUB_STEP_SUMMARY"
        fi
        exit "$code"

    # A run that fails has compiled its shaders too.
    - if: ${{ !cancelled() && steps.cache.outputs.cache-hit != 'true' }}
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/parity-cache
        key: ${{ steps.cache.outputs.cache-primary-key }}
