# How `neurofed convert` reads a series' description. docs/dicom.md has the rest of its evidence.
#
# Patterns are regular expressions for whole words, in any letter case. Before matching, accents are
# dropped, punctuation becomes a space, + becomes "plus", * "star", and the sign in -C "minus".
format: 2

# A site's own rules, which outrank all other evidence. The first that fits decides. A rule fits if
# every pattern under `all` is found, and none under `none`. Its sequence is FLAIR, T1w, T1wCE, T2w or
# other. The word "agent" is added if the header records a contrast agent. For example:
#   - {sequence: T1wCE, all: [navigation], none: [nativ]}
rules: []

# A list that is left out is the shipped one. AGENT stands for any of the words under `agent`.
words:
  agent:
    - 'c|ce|gd|km|mdc|cm|iv|\w*gad(?!get)\w*|[ck]ontrast\w*|con|inj\w*'
    - 'dotarem|magnevist|prohance|multihance|omniscan|clariscan'
  # Removed first, because they only look like words for contrast.
  ignored:
    - '(pre|post|pra|intra) ?(op\w*|surg\w*|resect\w*|biops\w*|rt|radi\w*|chemo\w*|t(reat|herap)\w*)'
    - 'post(erior\w*| ?fossa| ?proc\w*)|pre ?sat\w*|\d+ cm'
    - '(no|wo|w o|without|ohne|sans) (fs|fat ?s\w*|mtc?|angle)|fat ?s(at|up)\w*'
    - '(w|with|mit|avec|con|plus) ?(and |or |und |et |e |y )?(wo|w o|without|ohne|sans|sin|senza|minus)( AGENT)*'
    - '(wo|w o|without|ohne|sans|sin|senza|minus) ?(and |or |und |et |e |y )?(w|with|mit|avec|con|plus)( AGENT)*'
    - 'pre ?(and )?post( ?AGENT)*'
  without_contrast:
    - '(\w*pre|no|non|not|wo|w o|without|ohne|vor|sans|avant|sin|senza|sem|zonder|bez|utan|minus)( ?AGENT)+'
    - '\w*pre|wo|w o|without|sans|ohne|nativ\w*|plain|(un|non ?)enhanced|c minus'
  with_contrast:
    - 'AGENT|\w*post(AGENT|\d)?|\w*t1w?(c|ce|gd|km)|ct1|enhanced|plus ?$'

  # Diffusion, perfusion, susceptibility, angiography and computed images often mention T1 or T2.
  other:
    - 'dwi|dti|adc|trace\w*|diff\w*|perf\w*|pwi|dsc|dce|dyn\w*|asl|bold|fmri|tof|mr[av]|angio\w*'
    - '\w*swi\w*|swan|\w*star|ha?emo|mpgr|merge|medic|me2d|ciss|ci3d\w*|fiesta\w*|trufi\w*|b ?ffe'
    - 'sub|subtr\w*|\w*map\w*|mip|minip|stir|dir|inv[12]|calib\w*'
    - '(?<!in )phase|pha|ph|opp|fat|dixon .*\bf|imag'
  other_region:
    - '\w*spin(e|al)|cerv\w*|thora\w*|lumb\w*|[hbl]ws|rachis|neck|orbit\w*|sella\w*|pituitary|iac'
    - 'chest|breast|heart|abdomen|liver|pelvis|prostate|hip|knee|shoulder|extremity'
  head: ['brain|head\w*|crani\w*|crane|cerebr\w*|encephal\w*|\w*hirn|kopf|schadel|skull']
  t1: ['\w*(?<!pos)(?<!pea)(?<!par)(?<!tes)t1(?!\d)\w*|\w*mp ?2?rage\w*|\w*spgr\w*|bravo']
  t2: ['\w*(?<!pos)(?<!pea)(?<!par)(?<!tes)t2(?!\d)\w*']
  flair: ['\w*flair\w*|dark ?fluid|da ?fl']
  gradient_echo: ['gre?|ffe|fl[23]d\w*']
  inversion: ['tirm?|ir']
  proton_density: ['pdw?']
