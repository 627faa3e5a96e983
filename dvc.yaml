# The pipeline. Settings are in params.yaml. The Prefect flows read this graph and never restate it.
#
# DVC has no optional stages. So a stage that can be off is a `foreach` over its list under `stages`
# in params.yaml: `[]` makes no stage, and `[demos]` makes one, whose name ends in `@demos`.
vars:
  # Only `check` depends on the library. It writes the versions of the packages and a hash of the
  # library without its reporting code, and the other stages depend on that file. The report depends
  # on data/environment.json, which has the hash of the whole library.
  - library: src/demograft
  - versions: data/plans/_versions.json
  # These sections are optional. DVC merges those of params.yaml into them.
  - score: {}
  - select: {}

stages:
  check:
    desc: Validate params.yaml before any long work. Every other stage comes after this one.
    cmd: python -m stages.check && python -m stages.stamp data/plans/_stamps/check.json
    deps:
      - stages/__init__.py
      - stages/check.py
      - stages/stamp.py
      - envs
      - data/raw
      - ${library}
    params:
      - params.yaml:
    outs:
      # `persist` keeps DVC from deleting an output before a run that may be refused.
      - data/prepared/task:
          persist: true
      - data/plans/_evaluate.json:
          persist: true
      - data/plans/_teacher.json:
          persist: true
      - data/plans/_augment.json:
          persist: true
      - data/plans/_render.json:
          persist: true
      - data/plans/_variants.json:
          persist: true
      - data/plans/_cameras.json:
          persist: true
      - data/plans/_inputs.json:
          persist: true
      - ${versions}:
          persist: true
      - data/plans/_stamps/check.json:
          persist: true
      - data/environment.json:
          persist: true
          cache: false

  load:
    foreach: ${stages.load}
    do:
      desc: Audit the demonstration files, and write them as a table.
      cmd: python -m stages.load
      deps:
        - stages/__init__.py
        - stages/load.py
        - envs
        - data/raw
        - data/prepared/task
        - ${versions}
      params:
        - load
      outs:
        - data/prepared/demos:
            persist: true

  record:
    foreach: ${stages.record}
    do:
      desc: Make the demonstrations by running policies.
      cmd: python -m stages.record
      deps:
        - stages/__init__.py
        - stages/record.py
        - envs
        - data/raw
        - data/prepared/task
        - ${versions}
      params:
        - record
      outs:
        - data/prepared/demos

  # `meta.cluster` lets a stage run on a Dask cluster. It is sent with its dependencies, and with the
  # paths that its plans list under that key.
  teacher:
    foreach: ${stages.augment}
    do:
      desc: Train, clone or import the policy that augments.
      cmd: python -m stages.teacher
      meta: {cluster: teacher_reads}
      deps:
        - stages/__init__.py
        - stages/teacher.py
        - data/plans/_teacher.json
        - envs
        - data/raw
        - data/prepared/task
        - data/prepared/demos
        - ${versions}
      params:
        - teacher
        - device
      outs:
        - data/prepared/teacher

  evaluate_teacher:
    foreach: ${stages.augment}
    do:
      desc: Run the teacher on the experiments' evaluation episodes.
      cmd: python -m stages.evaluate _teacher
      meta: {cluster: evaluate_reads}
      deps:
        - stages/__init__.py
        - stages/evaluate.py
        - envs
        - data/prepared/task
        - data/prepared/teacher/policy.safetensors
        - data/plans/_evaluate.json
        - ${versions}
      params:
        - evaluate
      outs:
        - data/evaluations/_teacher

  augment:
    foreach: ${stages.augment}
    do:
      desc: The teacher's rollouts, from demonstration states and from new scenes.
      cmd: >-
        python -m stages.augment augment data/prepared/augmentations &&
        python -m stages.stamp data/plans/_stamps/augment.json data/prepared/augmentations
      deps: &augment_deps
        - stages/__init__.py
        - stages/augment.py
        - stages/stamp.py
        - envs
        - data/prepared/task
        - data/prepared/demos
        - data/prepared/teacher
        - data/plans/_augment.json
        - ${versions}
      params:
        - augment
      outs:
        - data/prepared/augmentations
        - data/plans/_stamps/augment.json

  profile:
    foreach: ${stages.augment}
    do:
      desc: Whole episodes from a few demonstration states, for the report.
      cmd: python -m stages.augment profile data/prepared/profile
      deps: *augment_deps
      params:
        - profile
      outs:
        - data/prepared/profile

  # DVC's run cache overlooks any parameter that is named `size`. So `check` also writes this section
  # to a file.
  render_demos:
    foreach: ${stages.render}
    do:
      desc: The demonstrations, with camera frames.
      cmd: python -m stages.render data/prepared/demos data/prepared/rendered_demos
      deps:
        - stages/__init__.py
        - stages/render.py
        - envs
        - data/prepared/task
        - data/prepared/demos
        - data/plans/_render.json
        - ${versions}
      params:
        - render
      outs:
        - data/prepared/rendered_demos

  # An experiment that is given `rendered` also reads the rendered demonstrations, so they come first.
  render:
    matrix:
      switch: ${stages.render}
      demos: ${stages.augment}
    desc: The augmentations, with camera frames.
    cmd: python -m stages.render data/prepared/augmentations data/prepared/rendered
    deps:
      - stages/__init__.py
      - stages/render.py
      - envs
      - data/prepared/task
      - data/prepared/augmentations
      - data/prepared/rendered_demos
      - data/plans/_render.json
      - ${versions}
    params:
      - render
    outs:
      - data/prepared/rendered

  # Without branches from `augment`, this scores only if its method needs none. `${score}` is in the
  # command so that DVC tracks the section where there is one.
  score:
    foreach: ${stages.load}
    do: &score
      desc: A confidence for each demonstration row.
      cmd: python -m stages.score ${score}
      deps:
        - stages/__init__.py
        - stages/score.py
        - data/prepared/demos
        - data/plans/_stamps
        - ${versions}
      params:
        - stages.augment
      outs:
        - data/prepared/scores

  score_recorded:
    foreach: ${stages.record}
    do: *score

  select:
    foreach: ${select}
    do:
      desc: Some of the demonstrations' episodes, with their scores.
      cmd: python -m stages.select ${key}
      deps:
        - stages/__init__.py
        - stages/select.py
        - data/prepared/demos
        - data/prepared/scores
        - ${versions}
      params:
        - select.${key}
      outs:
        - data/prepared/demos.${key}
        - data/prepared/scores.${key}

  # A matrix cannot choose its dependencies by experiment, and `foreach` can. So this small stage
  # stands between an experiment and the one input that it is `given`.
  plan:
    foreach: ${experiments}
    do:
      desc: An experiment's settings, with the hash of its input.
      cmd: python -m stages.plan ${key}
      deps:
        - stages/__init__.py
        - stages/plan.py
        - data/raw
        - data/prepared/task/task.json
        - data/prepared/${item.given}
        - data/plans/_variants.json
        - data/plans/_inputs.json
        - data/plans/_cameras.json
      params:
        - experiments.${key}
        - device
      outs:
        # This keeps it out of the run cache, which would overlook your own learner's `size`.
        - data/plans/${key}.json:
            persist: true

  train:
    matrix:
      experiment: ${experiments}
      seed: ${seeds}
    desc: Train one experiment with one seed.
    cmd: python -m stages.train ${item.experiment} ${item.seed}
    meta: {cluster: train_reads}
    deps:
      - stages/__init__.py
      - stages/train.py
      - envs
      - data/prepared/task
      - data/plans/${item.experiment}.json
      - ${versions}
    outs:
      - data/policies/${item.experiment}-${item.seed}

  evaluate:
    matrix:
      experiment: ${experiments}
      seed: ${seeds}
    desc: Run a trained policy on fresh episodes.
    cmd: python -m stages.evaluate ${item.experiment}-${item.seed}
    meta: {cluster: evaluate_reads}
    deps:
      - stages/__init__.py
      - stages/evaluate.py
      - envs
      - data/prepared/task
      - data/policies/${item.experiment}-${item.seed}/policy.safetensors
      - data/plans/${item.experiment}.json
      - data/plans/_evaluate.json
      - ${versions}
    params:
      - evaluate
    outs:
      - data/evaluations/${item.experiment}-${item.seed}

  video:
    matrix:
      switch: ${stages.video}
      experiment: ${experiments}
    desc: Draw the first seed's evaluation episodes, or leave a note if that needs OpenGL.
    cmd: >-
      python -m stages.video data/evaluations/${item.experiment}-${seeds[0]}
      data/evaluations/_videos/${item.experiment}
    deps:
      - stages/__init__.py
      - stages/video.py
      - envs
      - data/prepared/task
      - data/evaluations/${item.experiment}-${seeds[0]}
      - ${versions}
    params:
      - video
    outs:
      - data/evaluations/_videos/${item.experiment}

  video_rollouts:
    matrix:
      switch: ${stages.video}
      demos: ${stages.augment}
    desc: Draw a demonstration state, and its rollouts.
    cmd: python -m stages.video data/prepared/augmentations data/evaluations/_videos/_rollouts
    deps:
      - stages/__init__.py
      - stages/video.py
      - envs
      - data/prepared/task
      - data/prepared/augmentations
      - ${versions}
    params:
      - video
    outs:
      - data/evaluations/_videos/_rollouts

  report:
    desc: Plots, metrics and one HTML page.
    cmd: python -m stages.report
    deps:
      - stages/__init__.py
      - stages/report.py
      - envs
      - data/prepared
      - data/policies
      - data/evaluations
      - data/environment.json
    params:
      - env
      - env_args
      - stages
      - experiments
      - seeds
    outs:
      - data/report/index.html
      - data/report/curves.csv
      - data/report/plots
      - data/report/metrics.json:
          cache: false

metrics:
  - data/report/metrics.json

plots:
  - Learning curves:
      x: steps
      y:
        data/report/curves.csv: mean_return
      template: stages/curves.json
  - data/report/plots
