"""Why data is left out of a run. Sites count each reason, for the report's flow of patients."""

NO_ROW = "Scans that the label sheet does not list"
NO_LABEL = "No definite label"
NO_SCANS = "A label, but no scans"
OTHER_VISIT = "Another visit of a patient"
FEW_SEQUENCES = "Too few sequences"
NO_TUMOUR = "No brain or no tumour found"
NOT_A_SCAN = "A blank image or a mask"
TRAINED_ON = "The model was trained on it"

REASONS = (
    NO_ROW,
    NO_LABEL,
    NO_SCANS,
    OTHER_VISIT,
    FEW_SEQUENCES,
    NO_TUMOUR,
    NOT_A_SCAN,
    TRAINED_ON,
)
