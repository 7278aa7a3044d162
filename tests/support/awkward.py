"""Fifty texts, five in each of ten scripts, on which tokenizers tend to differ."""

# ruff: noqa: RUF001

_BY_SCRIPT = {
    "Latin": (
        "Straße, İstanbul, ǅungla, Ørsted and naïve cafe\u0301",
        "ｆｕｌｌ　ｗｉｄｔｈ ﬁle ½ ™ x² №5",
        f"token {'9f86d081' * 16} was refused",
        "soft\u00adhyphen zero\u200bwidth no\u00a0break\ttab\r\nline “quoted” — it’s…",
        "Tôi muốn huỷ đơn hàng 👍🏽 ❤️ 👨‍👩‍👧 $5 €6 a+b=c ~/x_y",
    ),
    "Greek": ("ΟΔΟΣ", "Ο λογαριασμός μου;", "ΐ ᾄδω Ὀδυσσεύς", "µ μ Ω Ω", "ΠΑΡΑΓΓΕΛΊΑ#12"),
    "Cyrillic": ("Где мой заказ?", "ЁЛКА и йод", "за\u0301мок", "Їжак, ґанок, м’яч", "Ђорђе №7"),
    "Arabic": ("أين طلبي؟", "مُحَمَّد", "مـــرحبا", "می\u200cخواهم ۱۲۳", "ﻻ ﷲ \u200fنعم"),
    "Hebrew": ("איפה ההזמנה?", "שָׁלוֹם", "צה״ל", "בית־ספר", "₪50 \u202bכן\u202c"),
    "Devanagari": ("दिन", "दान", "मेरा ऑर्डर कहाँ है।", "क़िस्त क\u093cिस्त", "श्री क्\u200dष १२३"),
    "Thai": ("พัสดุอยู่ที่ไหน", "น้ำ", "ขอบคุณๆ ครับ", "๑๒๓ ฿", "กำ\u200bลัง"),
    "Han": ("我的卡还没有到", "訂單：１２３，謝謝！", "𠮷野家", "退款refund退款", "豈〇々"),
    "Kana": ("パスワードを忘れた", "ﾊﾟｽﾜｰﾄﾞ", "か\u3099っこう", "「ありがとう」・〜", "㍿ ㌔"),
    "Hangul": ("배송", "보상", "환불해 주세요.", "ㅋㅋㅋ ㅠㅠ", "\u1112\u1161\u11ab글 ₩500"),
}
AWKWARD = [text for texts in _BY_SCRIPT.values() for text in texts]
