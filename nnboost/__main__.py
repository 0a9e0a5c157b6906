from nnboost.cli import main

raise SystemExit(main())
